package policyfile

import (
	"math"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
)

// percentage requires a %, since 0.2 could be a fifth or a five-hundredth.
func (d *decoder) percentage(v value) float64 {
	number, hasPercent := strings.CutSuffix(d.Text(v), "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if !hasPercent || err != nil || math.IsNaN(share) {
		d.Failf(v, "%.64q is not a percentage, such as 20%%", v.Node.Value)
	}
	return share
}

func (d *decoder) limit(v value) weir.Limit {
	l, err := weir.ParseLimit(d.Text(v))
	d.Check(v, err)
	return l
}

func (d *decoder) duration(v value) time.Duration {
	span, err := weir.ParseDuration(d.Text(v))
	d.Check(v, err)
	return span
}

// url reads a URL. Its error does not quote the text, which may hold a password.
func (d *decoder) url(v value) string {
	text := d.Text(v)
	if u, err := url.Parse(text); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		d.Failf(v, "it takes a URL that starts with https:// or http://")
	}
	return text
}

// env reads the environment variable that v names. It does not quote the name, which may be the secret by mistake.
func (d *decoder) env(v value) string {
	secret := d.getenv(d.Text(v))
	if secret == "" {
		d.Failf(v, "no environment variable of that name is set")
	}
	return secret
}

func (d *decoder) getenv(name string) string {
	if d.offline {
		return offlineSecret
	}
	return strings.TrimSpace(os.Getenv(name))
}

var variable = regexp.MustCompile(`\$\{\w+\}`)

// expanded reads text in which ${NAME} stands for an environment variable.
func (d *decoder) expanded(v value) string {
	return variable.ReplaceAllStringFunc(d.Text(v), func(written string) string {
		name := strings.Trim(written, "${}")
		text := d.getenv(name)
		if text == "" {
			d.Failf(v, "the environment variable %s is not set", name)
		}
		return text
	})
}

func (d *decoder) positiveDuration(v value) time.Duration {
	span := d.duration(v)
	if span <= 0 {
		d.Failf(v, "it must be more than 0s")
	}
	return span
}

package policyfile

import (
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/llm"
	"github.com/weir/weir/policy"
)

func (d *decoder) llm(v value) *policy.LLM {
	var section policy.LLM
	d.Object(v, fields{
		"prices": func(v value) { section.Prices = d.prices(v) },
		"on_hang_up": func(v value) {
			choice := strings.ToLower(d.Text(v))
			section.CancelOnHangUp = choice == "cancel"
			if choice != "cancel" && choice != "finish" {
				d.Failf(v, "unknown value %.64q; %s", choice, yamlfile.Suggest(choice, []string{"cancel", "finish"}))
			}
		},
	})
	return &section
}

// prices reads a file's name, a table, or a list of those.
func (d *decoder) prices(v value) *llm.Prices {
	if v.Node.Kind != yaml.SequenceNode {
		return d.priceList(v)
	}
	lists := yamlfile.ListOf(d.Decoder, v, d.priceList)
	if len(lists) == 0 {
		d.Failf(v, "the list is empty")
	}
	if d.Err != nil {
		return nil
	}
	return llm.Join(lists...)
}

func (d *decoder) priceList(v value) *llm.Prices {
	if v.Node.Kind != yaml.MappingNode {
		path, data := d.file(v, llm.MaxFileSize)
		return reuse(d, v, fileSettings{v.Field, xxh3.Hash128(data)}, func() (*llm.Prices, error) {
			prices, err := llm.ParsePrices(data)
			if err != nil {
				d.Err = &yamlfile.Error{File: path, Err: err}
			}
			return prices, nil
		})
	}
	prices, err := llm.PriceTable(yamlfile.MapOf[string](d.Decoder, v, strings.ToLower, func(v value) map[string]float64 {
		return yamlfile.MapOf[string](d.Decoder, v, strings.ToLower, d.price)
	}))
	d.Check(v, err)
	return prices
}

func (d *decoder) price(v value) float64 {
	dollars, err := strconv.ParseFloat(strings.TrimPrefix(d.Text(v), "$"), 64)
	if err != nil {
		d.Failf(v, "%.64q is not a price in dollars for a million tokens, such as 2.50", v.Node.Value)
	}
	return dollars
}

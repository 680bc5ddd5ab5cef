package e2e

import (
	"encoding/csv"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/testing/pgtest"
	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/internal/testing/weirtest"
)

const historyPolicy = `rules:
  - {name: quota, key: user, on_missing: skip, limit: 2/month, history: 30d}
  - {name: keys, key: header.x-api-key, on_missing: skip, limit: $5/month, cost: $0.000001, history: 30d}
  - {name: plain, key: team, on_missing: skip, limit: 5/min}`

func TestHistoryIsExactAfterACleanStop(t *testing.T) {
	t.Parallel()
	const secret = "sk-live-0123456789abcdef"
	formulas := []string{"=SUM(A1)", "+1", "-1", "@cmd"}
	for name, store := range map[string]func(*testing.T) string{
		"memory":   func(t *testing.T) string { return "--state=" + t.TempDir() },
		"redis":    func(t *testing.T) string { return "--store=" + redistest.Start(t).URL() },
		"postgres": func(t *testing.T) string { return "--store=" + pgtest.Start(t, "fsync=off").URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			flags := []string{policyFlag(t, historyPolicy), store(t), "--demo", patient}
			s := weirtest.Serve(t, flags...)
			for _, user := range append([]string{"alice", "alice", "alice", "\t=1", "\r=1"}, formulas...) {
				checkAttributes(t, s, map[string]string{"user": user})
			}
			send(t, http.DefaultClient, http.MethodGet, s.Proxy, nil, "X-Api-Key", secret).want(200)
			s.Signal(syscall.SIGTERM)
			equal(t, "exit code", s.Wait(), 0)
			s = weirtest.Serve(t, flags...)

			text := operate(t, s, "usage", "--list", "--csv")
			rows, err := csv.NewReader(strings.NewReader(text)).ReadAll()
			check(t, err)
			equal(t, "rows", len(rows), 9)
			equal(t, "the heaviest", rows[1][2]+" "+strings.Join(rows[1][4:], ","), "alice 2,1,0,2,")
			for _, formula := range formulas {
				contains(t, text, ",'"+formula+",")
			}
			for _, row := range rows {
				equal(t, "a formula in "+row[2], strings.ContainsAny(row[2][:1]+row[3][:1], "=+-@\t\r"), false)
			}
			contains(t, text, ",1,0,0,0.000001,usd\n")
			equal(t, "the secret is shown", strings.Contains(text, secret), false)
			if dir, ok := strings.CutPrefix(flags[1], "--state="); ok {
				files, _ := filepath.Glob(filepath.Join(dir, "history", "*"))
				for _, file := range files {
					content, _ := os.ReadFile(file)
					equal(t, "the secret is saved", strings.Contains(string(content), secret), false)
				}
			}

			contains(t, operate(t, s, "usage", "--list", "--order=quota", "--top=1", "--since=2h"), "2 of 2")
			contains(t, operate(t, s, "usage", "--list", "--by=hour", "user=alice"), ":00:00Z")
			day := func(n int) string { return "--until=" + time.Now().UTC().AddDate(0, 0, n).Format(time.DateOnly) }
			equal(t, "rows until the day after tomorrow", operate(t, s, "usage", "--list", "--csv", day(2)), text)
			equal(t, "rows until yesterday", strings.Count(operate(t, s, "usage", "--list", "--csv", day(-1)), "\n"), 1)
			byID := operate(t, s, "usage", "--list", "--json", "--rule=quota", "--id="+strings.TrimPrefix(rows[1][3], "'"))
			contains(t, byID, `"key":"alice"`)
			ownHistory := func(query, key string) answer {
				return send(t, http.DefaultClient, http.MethodGet, s.Proxy+"/.well-known/ratelimit?"+query, nil, "X-Api-Key", key)
			}
			contains(t, ownHistory("history=day", secret).want(200).text(), `T00:00:00Z","admitted":1,"refused":0,"cost":1}]`)
			contains(t, ownHistory("history=hour", "another").want(200).text(), `"history":[]`)
			ownHistory("history=week", secret).want(400)
		})
	}
}

func TestHistoryIsSeenAtAnotherNodeWithinTenSeconds(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 2, redistest.Start(t), historyPolicy, patient)
	checkAttributes(t, f.servers[0], map[string]string{"user": "alice"})
	deadline := time.Now().Add(10 * time.Second)
	for !strings.Contains(post(t, f.servers[1].Admin+"/v1/history", "{}").want(t, 200).Text, "alice") {
		if time.Now().After(deadline) {
			t.Fatal("the other node does not show it")
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func TestBadQuestionsAboutTheHistoryAreExplained(t *testing.T) {
	t.Parallel()
	s := weirtest.Serve(t, policyFlag(t, historyPolicy), "--state=none")
	for args, want := range map[string]string{
		"--csv":                        "add --list",
		"--list --rule=plain":          "add `history: 30d`",
		"--list --rule=nope":           `no rule named "nope"`,
		"--list team=a":                "those that do are quota, keys",
		"--list --since=yesterday":     "such as 36h",
		"--list --since=1d --until=3d": "no whole hour or day",
		"--list --by=week":             "hour or day",
		"--list --order=size":          "cost, requests",
		"--list --rule=quota --id=x":   "22 characters",
	} {
		contains(t, weirtest.Run(t, append([]string{"usage", "--admin", s.Admin}, strings.Fields(args)...)...).Stderr, want)
	}
}

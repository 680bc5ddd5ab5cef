package clients

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testing/proctest"
)

var nodeApps = []app{nodeApp("express"), nodeApp("express-parsed"), nodeApp("fastify"), nodeApp("hono")}

func init() { apps = append(apps, nodeApps...) }

func nodeApp(name string) app {
	return app{name: name, command: []string{"node", "node/app.cjs", name}}
}

// runIn runs a command to its end, and returns its output.
func runIn(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*proctest.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v; scripts/test installs what the tests need\n%s", command, err, out)
	}
	return string(out)
}

func TestNodeClient(t *testing.T) {
	t.Parallel()
	weir := serveWeir(t, `
rules:
  - {name: count, match: {op: count}, key: user, on_missing: reject, limit: 100/day sliding-log}
  - {name: pace, match: {op: pace}, limit: 10/s burst 1}
  - {name: slot, match: {op: slot}, limit: 1 concurrent}
  - {name: rows, match: {op: rows}, limit: 100/day sliding-log, cost: 10, settle: rows}
  - {name: never, match: {op: never}, limit: blocked}
`)
	runIn(t, ".", []string{"WEIR_URL=" + weir.API, "WEIR_TOKEN=" + apiToken}, "node", "node/client.cjs")
}

func TestNodeHandlersAreToldOfDegrading(t *testing.T) {
	t.Parallel()
	weir := serveWeir(t, "rules: [{name: soft, key: path, limit: 1/day sliding-log, action: degrade}]")
	for _, a := range nodeApps[1:] {
		app := a.start(t, options{url: weir.API})
		for _, want := range []string{"", "soft"} {
			answer := get("/"+a.name, "Weir-Degraded: forged").expect(t, app.url, 200)
			if got := answer.header.Get("X-Saw-Degraded"); got != want {
				t.Errorf("%s saw Weir-Degraded %q, want %q", a.name, got, want)
			}
		}
	}
}

func TestPackedNodeClientLimitsExpress(t *testing.T) {
	t.Parallel()
	source, err := filepath.Abs("../../clients/node")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	// Packing would otherwise rebuild the files that other tests are loading.
	tarball := runIn(t, dir, nil, "npm", "pack", "--silent", "--ignore-scripts", source)
	runIn(t, dir, nil, "npm", "install", "--prefix=.", "--offline", "--no-audit", "./"+strings.TrimSpace(tarball))
	if err := os.Symlink(source+"/node_modules/express", dir+"/node_modules/express"); err != nil {
		t.Fatal(err)
	}

	for name, imports := range map[string]string{
		"app.mjs": `import express from "express"; import { weir } from "weir-client/express";`,
		"app.cjs": `const express = require("express"); const { weir } = require("weir-client/express");`,
	} {
		program := fmt.Appendf(nil, `%s
			const app = express();
			app.use(weir({ url: process.env.WEIR_URL }));
			app.get("/", (req, res) => res.send("hello"));
			const server = app.listen(0, "127.0.0.1", () => console.log("port " + server.address().port));`, imports)
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, program, 0o600); err != nil {
			t.Fatal(err)
		}
		weir := serveWeir(t, "rules: [{name: ip, key: ip, limit: 2/day sliding-log}]", "--api-token=")
		running := app{name: name, command: []string{"node", path}}.start(t, options{url: weir.API})
		for _, s := range twice(get("/")) {
			s.expect(t, running.url, s.status)
		}
	}
}

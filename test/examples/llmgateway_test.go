package examples

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testing/llmtest"
	"github.com/weir/weir/internal/testing/weirtest"
)

func TestLLMGateway(t *testing.T) {
	t.Parallel()
	provider := new(llmtest.Provider)
	upstream := httptest.NewServer(provider)
	defer upstream.Close()
	policy := copyExample(t, "llm-gateway", "https://api.anthropic.com", upstream.URL, "https://api.openai.com", upstream.URL)
	g := gateway{Server: weirtest.Env{"OPENAI_API_KEY=for-openai", "ANTHROPIC_API_KEY=for-anthropic"}.Serve(t, "--policy", policy)}
	padded := func(body string) string { return body + strings.Repeat(" ", 400-len(body)) } // to 100 tokens
	chat := g.post("/v1/chat/completions", padded(`{"model": "gpt-4o", "stream": true}`))
	message := g.post("/v1/messages", padded(`{"model": "claude-sonnet-4-5", "max_tokens": 50000}`)).with("Anthropic-Version", "2023-06-01")
	lab := map[string]string{"bearer": "demo-lab", "llm.model": "gpt-4o"}

	chat.bearer("invented").want(t, 401)
	chat.bearer("demo-lab").want(t, 200)
	g.awaitUsed(t, "budget", lab, 350)
	if got := provider.LastHeader().Get("Authorization"); got != "Bearer for-openai" {
		t.Errorf("OpenAI got the key %q", got)
	}
	message.with("X-Api-Key", "demo-school").with(llmtest.Output, "45000").want(t, 200)
	g.awaitUsed(t, "budget", map[string]string{"bearer": "demo-school", "llm.model": "gpt-4o"}, 300+45_000*15)
	if got := provider.LastHeader().Get("X-Api-Key"); got != "for-anthropic" {
		t.Errorf("Anthropic got the key %q", got)
	}
	if got := message.with("X-Api-Key", "demo-school").want(t, 429); !strings.Contains(got.body, `\"tokens\"`) {
		t.Errorf("the refusal is %s", got.body)
	}
	g.get("/v1/models").bearer("demo-factory").want(t, 200).wantQuota(t, "in-flight", 20)
	usage := weirtest.Run(t, "usage", "bearer=demo-factory", "--rule=budget", "--admin", g.Admin)
	if !strings.Contains(usage.Stdout, "$5000/month") || !strings.Contains(usage.Stdout, "no count") {
		t.Errorf("weir usage says %+v", usage)
	}
}

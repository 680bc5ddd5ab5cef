package examples

import (
	"fmt"
	"maps"
	"testing"
	"time"
)

func (g gateway) wrongPassword(account string) request {
	return g.post("/login", fmt.Sprintf(`{"account": %q, "password": "guess"}`, account)).answered(401)
}

func TestParallelGuessesAndRespellingsGainNothing(t *testing.T) {
	onBothStores(t, func(t *testing.T, s store) {
		g, guesser := serve(t, "login/policy.yaml", s), newAddress()
		guess := g.wrongPassword("victim").from(guesser)
		if got, want := guess.atOnce(t, 100), (map[int]int{401: 3, 429: 97}); !maps.Equal(got, want) {
			t.Errorf("100 guesses at once got %v; want %v", got, want)
		}
		g.service.wantHits(t, 3)

		for name, tc := range map[string]struct {
			request
			status int
		}{
			"capital":            {g.wrongPassword("Victim"), 429},
			"trailing space":     {g.wrongPassword("victim "), 429},
			"JSON escape":        {g.post("/login", `{"account":"\u0076ictim"}`), 429},
			"form":               {g.post("/login", "account=victim&password=guess").asForm(), 429},
			"path":               {g.post("//LOGIN/", `{"account":"victim"}`), 429},
			"field twice":        {g.post("/login", `{"account":"decoy","ACCOUNT":"victim"}`), 400},
			"form field twice":   {g.post("/login", "account=decoy&account=victim").asForm(), 400},
			"JSON called a form": {g.post("/login", `{"account":"victim","x":"&account=decoy&"}`).asForm(), 400},
			"second document":    {g.post("/login", `{"account":"decoy"}{"account":"victim"}`), 400},
			"list":               {g.post("/login", `{"account":["victim"]}`), 400},
			"query beside decoy": {g.post("/login?account=victim", `{"account":"decoy"}`), 400},
			"query beside form":  {g.post("/login?account=victim", "account=decoy").asForm(), 400},
			"query alone":        {g.post("/login?account=victim", `{"password":"guess"}`), 400},
		} {
			t.Run(name, func(t *testing.T) { tc.from(guesser).want(t, tc.status) })
		}
		g.service.wantHits(t, 3)

		refusal := guess.want(t, 429)
		refusal.wantRetryAbout(t, 15*time.Minute)
		refusal.wantHidden(t, "Ratelimit")
		guess.from(newAddress()).answered(200).want(t, 200) // the owner
	})
}

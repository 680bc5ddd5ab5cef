package state_test

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/internal/override/ban"
	"github.com/weir/weir/internal/state"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func users(from, to int) (entries []override.Entry) {
	for i := from; i < to; i++ {
		user := strconv.Itoa(i)
		entries = append(entries, override.Entry{Rule: "api", ID: override.IDOf(user), MaskedKey: user, Limit: weir.Blocked()})
	}
	return entries
}

func openTable(t *testing.T, path string) (*state.Dir, *override.Table) {
	t.Helper()
	dir := &state.Dir{Path: path}
	t.Cleanup(dir.Unlock)
	saved, err := state.LoadOverrides(dir)
	must(t, err)
	return dir, override.Follow(saved)
}

func TestAChangeAmongManyOverridesWritesLittleAndSurvivesAKill(t *testing.T) {
	const many = 1500
	dir, table := openTable(t, t.TempDir())
	must(t, table.Set(t.Context(), users(0, many), nil))
	dir.Unlock()
	whole, err := os.ReadFile(dir.File("overrides.json"))
	must(t, err)
	must(t, table.Set(t.Context(), users(many, many+2), nil))
	must(t, table.Remove(t.Context(), users(0, 1)))
	if now, _ := os.ReadFile(dir.File("overrides.json")); string(now) != string(whole) {
		t.Error("the whole file was written again")
	}

	// A kill leaves the files as they are, perhaps with a line that was never confirmed.
	killed := &state.Dir{Path: t.TempDir()}
	must(t, os.CopyFS(killed.Path, os.DirFS(dir.Path)))
	journal, err := os.ReadFile(killed.File("overrides.journal"))
	must(t, err)
	must(t, os.WriteFile(killed.File("overrides.journal"), append(journal, journal[:200]...), 0o600))
	killed, table = openTable(t, killed.Path)
	must(t, table.Remove(t.Context(), users(1, 2)))
	_, reader := openTable(t, killed.Path)
	if all := reader.List(); len(all) != many || all[0].MaskedKey != "10" {
		t.Errorf("there are %d overrides, from %v", len(all), all[0])
	}

	killed.Unlock()
	whole, _ = os.ReadFile(killed.File("overrides.json"))
	if _, err := os.Stat(killed.File("overrides.journal")); err == nil || strings.Count(string(whole), `"rule"`) != many {
		t.Error("a clean stop did not leave every override in the one file")
	}
}

func TestADamagedJournalIsSetAside(t *testing.T) {
	dir := &state.Dir{Path: t.TempDir()}
	defer dir.Unlock()
	must(t, os.WriteFile(dir.File("overrides.journal"), []byte("{\"version\": 1, \"overr\n"), 0o600))
	if _, err := state.LoadOverrides(dir); err == nil || !strings.Contains(err.Error(), "overrides.journal.damaged-") {
		t.Errorf("got %v", err)
	}
}

func TestBansAreSavedWithTheCounts(t *testing.T) {
	dir := &state.Dir{Path: t.TempDir()}
	defer dir.Unlock()
	counts, err := state.Load(dir)
	must(t, err)
	e := ban.Entry{Ref: override.Ref{Rule: "login", ID: override.IDOf("ada")}, MaskedKey: "ada"}
	for want, expires := range []time.Time{1: time.Now().Add(time.Hour), 0: {}} {
		e.Expires = expires
		must(t, ban.Write(t.Context(), counts.Store, []ban.Entry{e}, time.Now()))
		must(t, counts.Save(true))
		counts, err = state.Load(dir)
		must(t, err)
		if bans, err := ban.List(t.Context(), counts.Store); err != nil || len(bans) != want {
			t.Errorf("got %v, %v; want %d", bans, err, want)
		}
	}
}

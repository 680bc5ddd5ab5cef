package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/internal/ipaddr"
	"github.com/weir/weir/internal/rulekey"
)

// maxFoundBans bounds the counts that one partial key leads to, since each costs a call to the store.
const maxFoundBans = 100

// A partialKey is a rule's key of which an operator has given some parts, and not all.
type partialKey struct {
	rule  *rule
	parts []string // "" for each that is not given
}

func (k partialKey) String() string {
	var lacking []string
	for i, part := range k.parts {
		if part == "" {
			lacking = append(lacking, k.rule.key[i].Name)
		}
	}
	return fmt.Sprintf("rule %q also counts by %s; give that too", k.rule.Name, strings.Join(lacking, " and "))
}

func (k partialKey) covers(key string) bool {
	parts, byIP := rulekey.Parts(key)
	return !byIP && slices.EqualFunc(k.parts, parts, func(given, part string) bool { return given == "" || given == part })
}

// partialKeys returns the keys that c gives in part. It has none for a caller that cannot be read.
func (p *Policy) partialKeys(ctx context.Context, c Caller) (keys []partialKey) {
	src, rules, err := p.readCaller(c)
	if err != nil || c.ID != "" {
		return nil
	}
	v := p.newVerdict(ctx, src)
	defer v.recycle()
	q := &v.request
	for _, r := range rules {
		parts := make([]string, len(r.key))
		for i := range r.key {
			parts[i] = r.key[i].value(q)
			if r.normalize != nil && i == r.normalized && parts[i] != "" {
				parts[i] = r.normalizeKey(q, parts[i])
			}
		}
		if anyPresent(parts) && slices.Contains(parts, "") && r.mayConcern(q) && q.err == nil {
			keys = append(keys, partialKey{r, parts})
		}
	}
	return keys
}

// findCounts is counts, with those that the operator may mean without having spelled out their keys:
// the banned ones that a partial key covers, and that of an address given as a key.
func (p *Policy) findCounts(ctx context.Context, c Caller, scope countScope) ([]Count, error) {
	counts, err := p.counts(ctx, c, scope)
	for i, count := range slices.Backward(counts) {
		if key := p.addressMeant(c, count); key != "" {
			counts = slices.Insert(counts, i, Count{count.Rule, key})
		}
	}
	partial := p.partialKeys(ctx, c)
	if len(partial) == 0 || err != nil && !errors.Is(err, ErrBadRequest) {
		return counts, err
	}
	bans, _ := p.listedBans(ctx) // without them, the caveat on each partial key still holds
	var found []Count
	for _, e := range bans {
		count := Count{e.Rule, string(e.StoreKey)}
		if slices.ContainsFunc(partial, func(k partialKey) bool { return k.rule.Name == e.Rule && k.covers(count.Key) }) {
			found = append(found, count)
		}
	}
	slices.SortFunc(found, func(a, b Count) int { return strings.Compare(a.Rule+a.Key, b.Rule+b.Key) })
	found = found[:min(len(found), maxFoundBans)]
	switch {
	case err == nil:
		return append(found, counts...), nil
	case len(found) > 0:
		return found, nil
	case c.Rule == "":
		return nil, fmt.Errorf("%w; %v", err, partial[0])
	}
	return nil, err
}

// addressMeant returns the key by ip that key=127.0.0.1 may mean under [SingleLimit], where
// a proxy's requests have no key but their address. For any other count it returns "".
func (p *Policy) addressMeant(c Caller, count Count) string {
	r := p.byName[count.Rule]
	if c.ID != "" || len(r.key) != 1 || r.key[0].Name != "key" || r.OnMissing != MissingIP {
		return ""
	}
	address := withoutPrefixLength(count.Key)
	if _, ok := ipaddr.Parse(address); !ok {
		return ""
	}
	return rulekey.IPPrefix + new(request).readAddr(address)
}

// A Caveat is a reason why what was found or done for a [Caller] may not be all that the operator meant.
type Caveat struct {
	Kind CaveatKind
	Rule string // empty for a caveat about a client
	Text string
}

// A CaveatKind says what a [Caveat] is about.
type CaveatKind uint8

const (
	// CaveatPartialKey is a rule of whose key only a part is given. Only its counts under a listed ban are found.
	CaveatPartialKey CaveatKind = iota
	// CaveatUnknownClient is a client.id that the clients file does not have.
	CaveatUnknownClient
	// CaveatAddressAsKey is an address given as key. An override on that does not reach requests that have no key.
	CaveatAddressAsKey
	// CaveatKeyBlocks is a client named by id while some API keys are blocked. Nothing tells whose those are.
	CaveatKeyBlocks
)

// Caveats returns what to tell an operator who has named c.
func (p *Policy) Caveats(ctx context.Context, c Caller) (all []Caveat) {
	for _, k := range p.partialKeys(ctx, c) {
		all = append(all, Caveat{CaveatPartialKey, k.rule.Name, k.String()})
	}
	src, _, _ := p.readCaller(c) // a caller that cannot be read has no caveats
	if clients := p.config.Client; clients != nil && clients.ByID != nil {
		if id := src["client.id"]; id != "" && clients.ByID(id) == nil {
			all = append(all, Caveat{CaveatUnknownClient, "", "this client.id is not in " + aboutClients(clients)})
		}
	}
	if name := p.blockedKeyAttribute(src); name != "" {
		text := "a block on a key is not found by client.id; see weir block --list, or look up the key by " + name
		all = append(all, Caveat{CaveatKeyBlocks, "", text})
	}
	for _, r := range p.rules {
		if p.addressMeant(c, Count{r.Name, src["key"]}) != "" {
			text := "a request with no key, as through the proxy, goes by its address; for those write ip=" + src["key"]
			return append(all, Caveat{CaveatAddressAsKey, r.Name, text})
		}
	}
	return all
}

// blockedKeyAttribute returns an attribute that holds clients' keys, if a block names it and src has only a client's id.
func (p *Policy) blockedKeyAttribute(src Map) string {
	if p.config.Client == nil || src["client.id"] == "" {
		return ""
	}
	for name := range strings.SplitSeq(strings.ToLower(p.config.Client.From), ",") {
		name = strings.TrimSpace(name)
		if src[name] == "" && slices.Contains(slices.Concat(p.overrides.BlockedAttributes()...), name) {
			return name
		}
	}
	return ""
}

func aboutClients(clients *Resolver) string {
	if clients.About == "" {
		return "the list of clients"
	}
	return clients.About
}

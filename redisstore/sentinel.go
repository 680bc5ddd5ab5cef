package redisstore

import (
	"net"

	"github.com/redis/rueidis"
)

// confirmedBySentinels returns a function that reports whether a client may go on using its primary.
//
// A primary that was replaced while it hung takes writes again when it returns, and loses them when it
// is demoted. The client follows a failover only some time after it, so the sentinels are asked afresh.
// If none of them answers, nothing speaks against the primary.
func (s *Store) confirmedBySentinels(option rueidis.ClientOption) func(rueidis.Client) bool {
	return func(client rueidis.Client) bool {
		named := make(chan string, len(option.InitAddress))
		for _, sentinel := range option.InitAddress {
			go func() { named <- s.primaryNamedBy(sentinel, option) }()
		}
		contradicted := false
		for range option.InitAddress {
			primary := <-named
			if _, inUse := client.Nodes()[primary]; inUse {
				return true
			}
			contradicted = contradicted || primary != ""
		}
		return !contradicted
	}
}

// primaryNamedBy returns the address that one sentinel gives for the primary, or "" if it gives none.
func (s *Store) primaryNamedBy(sentinel string, option rueidis.ClientOption) string {
	own := option.Sentinel
	client, err := openClient(rueidis.ClientOption{
		InitAddress: []string{sentinel}, Username: own.Username, Password: own.Password,
		TLSConfig: own.TLSConfig, Dialer: own.Dialer, DialCtxFn: option.DialCtxFn, DialFn: option.DialFn,
		ForceSingleClient: true, DisableCache: true, DisableRetry: true, ClientSetInfo: rueidis.DisableClientSetInfo,
	})
	if err != nil {
		return ""
	}
	defer client.Close()
	question := client.B().SentinelGetMasterAddrByName().Master(own.MasterSet).Build()
	address, err := ask(s.life.Context, client, question).AsStrSlice()
	if err != nil || len(address) != 2 {
		return ""
	}
	return net.JoinHostPort(address[0], address[1])
}

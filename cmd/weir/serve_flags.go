package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/internal/server/proxy"
	"github.com/weir/weir/policy"
)

type serveCommand struct {
	policyFlags
	storeFlags

	Upstream        proxy.Upstream   `group:"Proxy" placeholder:"URL" help:"The service to protect: http://, https:// or h2c://. It gets what the policy's upstreams do not; with neither there is no proxy."`
	Demo            bool             `group:"Proxy" help:"Protect a built-in sample service, at 5/min unless a limit or policy is given."`
	Listen          address          `group:"Proxy" default:"127.0.0.1:8080" help:"The proxy's address, or off."`
	ProxyProtocol   bool             `group:"Proxy" help:"Take each client's address from the PROXY protocol header (v1 or v2) that trusted proxies must then send."`
	HostHeader      proxy.HostHeader `group:"Proxy" default:"auto" enum:"auto,client,upstream" help:"Whose name the upstream gets as Host: client, upstream, or auto (upstream for https)."`
	UpstreamTimeout time.Duration    `group:"Proxy" default:"10m" help:"How long the upstream may take to start its answer; 0 for no bound."`
	MaxBody         byteSize         `group:"Proxy" placeholder:"SIZE" help:"The largest body that a rule reads. By default 4MiB, or 32MiB under a policy with llm."`

	Egress  bool           `group:"Egress" help:"Treat --upstream as a partner: all requests share --limit, wait for their turn, and obey its 429s and quota headers."`
	MaxWait *time.Duration `group:"Egress" placeholder:"30s" help:"With --egress: how long after its arrival a request may still be sent, or sent again."`
	llmFlags

	historyFlags
	decisionLogFlags

	API      address `group:"Decision API" default:"127.0.0.1:8081" help:"The API's address, or off."`
	APIToken token   `group:"Decision API" placeholder:"TOKEN" help:"The bearer token that callers must send. Needed on a non-loopback address."`
	NoAuth   bool    `group:"Decision API" help:"Serve a non-loopback address with no token."`

	Admin        address  `group:"Admin" default:"127.0.0.1:9090" help:"The address of the dashboard, metrics and admin API, or off."`
	AdminToken   token    `group:"Admin" placeholder:"TOKEN" help:"The token that operators must send; in a browser, the password. Needed on a non-loopback address."`
	MetricsToken token    `group:"Admin" placeholder:"TOKEN" help:"A token that opens /metrics and nothing else."`
	AdminHosts   []string `group:"Admin" placeholder:"NAME" help:"Host names by which the admin listener is reached, besides localhost."`

	GRPC address `group:"Envoy" name:"grpc" default:"off" help:"The address of Envoy's rate limit service on the policy, or off. It takes the API's token."`

	TLSCert    string `group:"TLS" placeholder:"FILE" help:"A PEM certificate chain. The proxy then serves TLS."`
	TLSKey     string `group:"TLS" placeholder:"FILE" help:"The certificate's PEM key."`
	APITLS     bool   `group:"TLS" name:"api-tls" help:"Serve the API with that certificate too."`
	GRPCTLS    bool   `group:"TLS" name:"grpc-tls" help:"Serve --grpc with that certificate too."`
	AdminTLS   bool   `group:"TLS" name:"admin-tls" help:"Serve --admin with that certificate too."`
	UpstreamCA string `group:"TLS" placeholder:"FILE" help:"PEM certificates to trust for the upstream, in place of the system's."`

	MaxConnections int           `group:"Process" placeholder:"N" help:"The most connections that the proxy, the API and --grpc each keep open. By default 10000, or what the limit on open files allows."`
	ClientTimeout  time.Duration `group:"Process" default:"60s" help:"How long a client may stall while it sends or receives."`
	DrainTimeout   time.Duration `group:"Process" default:"25s" help:"How long open requests get to finish at shutdown."`
	LogLevel       slog.Level    `group:"Process" default:"info" help:"debug, info, warn or error."`
	LogFormat      string        `group:"Process" default:"text" enum:"text,json" help:"text or json."`
}

func (c *serveCommand) proxyIsOn(pol *policy.Policy) bool {
	return c.Listen != off && (!c.Upstream.IsZero() || len(pol.Config().Upstreams) > 0)
}

// Validate refuses flags that contradict each other or would have no effect.
func (c *serveCommand) Validate() error {
	err := cmp.Or(c.validateEgress(), c.validateAdmin(), c.rules().validate())
	switch {
	case errors.Is(err, errNoRules):
		return fmt.Errorf("%w, or try --demo", err)
	case err != nil:
		return err
	case c.Demo && (!c.Upstream.IsZero() || c.Listen == off):
		return errors.New("--demo proxies to a service of its own; leave out --upstream and --listen off")
	case c.API.isPublic() && c.APIToken == "" && !c.NoAuth:
		return errNoAPIToken("--api", c.API)
	case c.GRPC.isPublic() && c.APIToken == "" && !c.NoAuth:
		return errNoAPIToken("--grpc", c.GRPC)
	case c.GRPCTLS && (c.TLSCert == "" || c.GRPC == off):
		return errors.New("--grpc-tls needs --grpc, --tls-cert and --tls-key")
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key go together")
	case c.APITLS && c.TLSCert == "":
		return errors.New("--api-tls needs --tls-cert and --tls-key")
	case c.MaxConnections < 0:
		return errors.New("--max-connections cannot be negative")
	case c.ClientTimeout <= 0:
		return errors.New("--client-timeout must be more than 0")
	case c.UpstreamTimeout < 0 || c.DrainTimeout < 0:
		return errors.New("--upstream-timeout and --drain-timeout cannot be negative")
	}
	return nil
}

func errNoAPIToken(flag string, a address) error {
	return fmt.Errorf("other hosts could spend any budget through %s %s; "+
		"set WEIR_API_TOKEN (--api-token), or pass --no-auth", flag, a)
}

// proxyProtocolPeers returns a test for the peers that must send a PROXY protocol header, or nil without the flag.
func (n *node) proxyProtocolPeers() (func(netip.Addr) bool, error) {
	if !n.ProxyProtocol {
		return nil, nil
	}
	if len(n.policies.Current().Config().TrustedProxies) == 0 {
		return nil, errors.New("--proxy-protocol needs the balancer's addresses, " +
			"in --trusted-proxies or the policy's trusted_proxies")
	}
	return func(peer netip.Addr) bool { return policyaccess.Of(n.policies.Current()).Trusts(peer) }, nil
}

// validateWithoutProxy is the rest of Validate, once the policy has shown that the proxy is off.
func (c *serveCommand) validateWithoutProxy() error {
	switch {
	case c.API == off && c.GRPC == off:
		return errors.New("there is nothing to serve; " +
			"give --upstream and --listen for the proxy, or an address for --api or --grpc")
	case c.ProxyProtocol:
		return errors.New("--proxy-protocol is for the proxy, which is off; give --upstream and --listen")
	case c.TLSCert != "" && !c.APITLS && !c.GRPCTLS && !c.AdminTLS:
		return errors.New("--tls-cert is for the proxy, which is off; " +
			"add --api-tls to serve the API with it, or --grpc-tls or --admin-tls")
	}
	return nil
}

package process

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	rlsconf "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/weir/weir/internal/envoy"
	"github.com/weir/weir/internal/waitqueue"
)

const (
	configType         = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig"
	defaultMaxResponse = 8 << 20
	// pingEvery finds a dead connection. A stock gRPC server hangs up on pings under 5 minutes apart.
	pingEvery = 6 * time.Minute
	// repeatPause slows a server that answers each NACK with the same resources.
	repeatPause = time.Second
)

type xdsSettings struct {
	Server       string            `env:"CONFIG_GRPC_XDS_SERVER_URL" envDefault:"localhost:18000"`
	NodeID       string            `env:"CONFIG_GRPC_XDS_NODE_ID" envDefault:"default"`
	NodeMetadata string            `env:"CONFIG_GRPC_XDS_NODE_METADATA"`
	Headers      map[string]string `env:"CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS"`
	MaxResponse  uint32            `env:"XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES"`
	FirstRetry   time.Duration     `env:"XDS_CLIENT_BACKOFF_INITIAL_INTERVAL" envDefault:"10s"`
	LongestRetry time.Duration     `env:"XDS_CLIENT_BACKOFF_MAX_INTERVAL" envDefault:"60s"`

	TLS  bool   `env:"CONFIG_GRPC_XDS_SERVER_USE_TLS"`
	CA   string `env:"CONFIG_GRPC_XDS_SERVER_TLS_CACERT"`
	SAN  string `env:"CONFIG_GRPC_XDS_SERVER_TLS_SAN"`
	Cert string `env:"CONFIG_GRPC_XDS_CLIENT_TLS_CERT"`
	Key  string `env:"CONFIG_GRPC_XDS_CLIENT_TLS_KEY"`
}

func (x xdsSettings) node() *corev3.Node {
	fields := map[string]*structpb.Value{}
	for pair := range strings.SplitSeq(x.NodeMetadata, ",") {
		if key, value, ok := strings.Cut(pair, "="); ok {
			fields[key] = structpb.NewStringValue(value)
		}
	}
	return &corev3.Node{Id: x.NodeID, Metadata: &structpb.Struct{Fields: fields}}
}

func (x xdsSettings) loadTLS(log *slog.Logger) (func() *tls.Config, error) {
	return followTLS(tlsFile{"CONFIG_GRPC_XDS_SERVER_TLS_CACERT", x.CA},
		tlsFile{"CONFIG_GRPC_XDS_CLIENT_TLS_CERT", x.Cert}, tlsFile{"CONFIG_GRPC_XDS_CLIENT_TLS_KEY", x.Key}, log)
}

// An xdsClient follows a state-of-the-world ADS server.
type xdsClient struct {
	*process
	tls     func() *tls.Config // nil for cleartext
	retries *backoff.ExponentialBackOff
	// onResponse is told the outcome of each response.
	onResponse func(error)
}

// followXDS follows the server until ctx ends. Unless the settings say not to, it waits for the first configuration.
func (p *process) followXDS(ctx context.Context) (err error) {
	first, once := make(chan error, 1), new(sync.Once)
	c := &xdsClient{process: p, retries: backoff.NewExponentialBackOff()}
	c.onResponse = func(err error) { once.Do(func() { first <- err }) }
	c.retries.InitialInterval, c.retries.MaxInterval = p.XDS.FirstRetry, p.XDS.LongestRetry
	if p.XDS.TLS {
		c.tls, err = p.XDS.loadTLS(p.log)
		if err != nil {
			return err
		}
	}
	go c.run(ctx)
	if p.StartWithout {
		return nil
	}
	select {
	case err := <-first:
		return err
	case <-ctx.Done():
		return nil
	}
}

func (c *xdsClient) run(ctx context.Context) {
	for {
		err := c.runStream(ctx)
		if ctx.Err() != nil {
			return
		}
		wait := c.retries.NextBackOff()
		if tooLarge(err) {
			err = fmt.Errorf("the xDS response is too large; raise XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES: %w", err)
			c.onResponse(c.reload(nil, err))
		} else {
			c.log.Warn("no connection to the xDS server",
				"server", c.XDS.Server, "error", err, "retry_in", wait.Round(time.Millisecond).String())
		}
		if !sleep(ctx, wait) {
			return
		}
	}
}

// tooLarge tells a response past the limit from a busy server, which gRPC gives the same code.
func tooLarge(err error) bool {
	return status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "larger than max")
}

func (c *xdsClient) dial() (*grpc.ClientConn, error) {
	transport := insecure.NewCredentials()
	if c.tls != nil {
		config := c.tls()
		config.ServerName = c.XDS.SAN
		transport = credentials.NewTLS(config)
	}
	return grpc.NewClient(c.XDS.Server, grpc.WithTransportCredentials(transport), grpc.WithDisableServiceConfig(),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingEvery}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(int(cmp.Or(c.XDS.MaxResponse, defaultMaxResponse)))))
}

// runStream runs one stream, and returns what ended it.
func (c *xdsClient) runStream(ctx context.Context) error {
	conn, err := c.dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).
		StreamAggregatedResources(metadata.NewOutgoingContext(ctx, metadata.New(c.XDS.Headers)))
	if err != nil {
		return err
	}
	// A stream starts with no version, since a restarted server may reuse one for other resources.
	request := &discoveryv3.DiscoveryRequest{Node: c.XDS.node(), TypeUrl: configType}
	_ = stream.Send(request) // Recv tells why a send failed
	var previous []*anypb.Any
	var rejection error
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if response.GetTypeUrl() != configType {
			continue
		}
		c.retries.Reset()
		resources := response.GetResources()
		if rejection != nil && slices.EqualFunc(previous, resources, sameResource) {
			sleep(ctx, repeatPause)
		} else {
			rejection = c.reload(decode(resources, c.MergeDomains))
		}
		previous = resources
		request = proto.CloneOf(request) // gRPC may still read the one that was sent
		request.ResponseNonce, request.ErrorDetail = response.GetNonce(), nil
		if rejection == nil {
			request.VersionInfo = response.GetVersionInfo()
		} else {
			request.ErrorDetail = status.New(codes.InvalidArgument, rejection.Error()).Proto()
		}
		_ = stream.Send(request)
		c.onResponse(rejection)
	}
}

func sameResource(a, b *anypb.Any) bool { return proto.Equal(a, b) }

func decode(resources []*anypb.Any, merge bool) (*envoy.Config, error) {
	configs := make([]*rlsconf.RateLimitConfig, len(resources))
	for i, resource := range resources {
		configs[i] = new(rlsconf.RateLimitConfig)
		if err := resource.UnmarshalTo(configs[i]); err != nil {
			return nil, fmt.Errorf("xDS resource %d: %w", i+1, err)
		}
	}
	return envoy.FromResources(configs, merge)
}

// sleep reports whether ctx is still live after d.
func sleep(ctx context.Context, d time.Duration) bool {
	waitqueue.Sleep(ctx, d)
	return ctx.Err() == nil
}

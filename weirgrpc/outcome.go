package weirgrpc

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/policy"
)

// The attributes of a call that has ended.
const (
	responseStatus = "response.status"
	responseCode   = "response.trailer.grpc-status"
)

const statusClientClosed = 499

// httpStatuses follows google.rpc.Code. Any other code is 500.
var httpStatuses = map[codes.Code]int{
	codes.OK:                 http.StatusOK,
	codes.Canceled:           statusClientClosed,
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.FailedPrecondition: http.StatusBadRequest,
	codes.OutOfRange:         http.StatusBadRequest,
	codes.Unauthenticated:    http.StatusUnauthorized,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.NotFound:           http.StatusNotFound,
	codes.AlreadyExists:      http.StatusConflict,
	codes.Aborted:            http.StatusConflict,
	codes.ResourceExhausted:  http.StatusTooManyRequests,
	codes.Unimplemented:      http.StatusNotImplemented,
	codes.Unavailable:        http.StatusServiceUnavailable,
	codes.DeadlineExceeded:   http.StatusGatewayTimeout,
}

// outcomeOf returns the attributes of a call whose handler returned err. A failure after the
// client left or its deadline passed counts as CANCELLED: a client must not earn the
// refund for a server's fault by being impatient.
func outcomeOf(ctx context.Context, err error) policy.Map {
	code := status.Code(err)
	if deadline, ok := ctx.Deadline(); err != nil && (ctx.Err() != nil || ok && time.Until(deadline) <= 0) {
		code = codes.Canceled
	}
	return policy.Map{
		responseStatus: strconv.Itoa(cmp.Or(httpStatuses[code], http.StatusInternalServerError)),
		responseCode:   strconv.Itoa(int(code)),
	}
}

//go:build !unix

package proxy

import (
	"errors"
	"net/http"
)

// Here an idle connection needs a reader, so every exchange is left to [http.Transport].
const canProbe = false

func (*conn) sendIfIdle(*http.Request) error { return errors.ErrUnsupported }

package policyfile

import (
	"log/slog"

	"github.com/weir/weir/internal/filewatch"
	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/policy/policyfile/internal/clients"
)

type (
	value  = yamlfile.Value
	fields = yamlfile.Fields
)

// A decoder is one attempt to load a policy.
type decoder struct {
	*yamlfile.Decoder
	log     *slog.Logger
	offline bool // see [LoadOffline]

	files      filewatch.Stamps // those that it has read
	parts, old parts            // of this policy, and of the last good one

	clientsPath  string
	clientsTable *clients.Table // nil without a clients file
}

func newDecoder(path string, log *slog.Logger, old parts) *decoder {
	return &decoder{Decoder: yamlfile.NewDecoder(path), log: log, files: filewatch.Stamps{}, parts: parts{}, old: old}
}

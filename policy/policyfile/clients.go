package policyfile

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile/internal/clients"
	"github.com/weir/weir/policy/policyfile/internal/fetch"
	"github.com/weir/weir/policy/policyfile/internal/record"
)

var defaultUnknownKeys = weir.MustLimit("100/s burst 500")

func (d *decoder) clients(v value) *policy.Resolver {
	var (
		by     string
		file   value
		forURL value // the last field that is valid only with url
		cfg    = clients.ServiceConfig{TTL: time.Minute, Timeout: time.Second, UnknownKeys: defaultUnknownKeys}
	)
	d.Object(v, fields{
		"by":           func(v value) { by = strings.Join(d.Texts(v), ", ") },
		"file":         func(v value) { file = v },
		"url":          func(v value) { cfg.URL = d.url(v) },
		"ttl":          func(v value) { cfg.TTL, forURL = d.positiveDuration(v), v },
		"timeout":      func(v value) { cfg.Timeout, forURL = d.positiveDuration(v), v },
		"token_env":    func(v value) { cfg.Token, forURL = d.env(v), v },
		"unknown_keys": func(v value) { cfg.UnknownKeys, forURL = d.limit(v), v },
	})
	switch {
	case d.Err != nil:
	case by == "":
		d.Failf(v, "it needs by, the attribute that holds the key, such as header.x-api-key or bearer")
	case (file.Node == nil) == (cfg.URL == ""):
		d.Failf(v, "it needs either file or url")
	case file.Node != nil && forURL.Node != nil:
		d.Failf(forURL, "it goes with url, not with file")
	case file.Node != nil:
		table := d.clientsFile(file)
		resolve := func(_ context.Context, key string) (policy.Source, error) {
			return clientSource(table.Find(key), nil)
		}
		byID := func(id string) policy.Source {
			found, _ := clientSource(table.WithID(id), nil) // an id that is not in the file may be the application's own
			return found
		}
		return &policy.Resolver{From: by, About: "the file " + d.Text(file), Resolve: resolve, ByID: byID, Fields: table.Fields}
	case cfg.UnknownKeys.Algorithm() == weir.AlgoConcurrent:
		d.Failf(v, "unknown_keys takes a limit over time, such as 100/s")
	default:
		about := fmt.Sprintf("the service at %s, whose answers are kept for %v; "+
			"unknown keys are limited to %v, and to a tenth of that for one address",
			fetch.WithoutSecrets(cfg.URL), cfg.TTL, cfg.UnknownKeys)
		if d.offline {
			return offlineResolver(by, about)
		}
		service := reuse(d, v, cfg, func() (*clients.Service, error) { return clients.NewService(cfg, d.log) })
		return &policy.Resolver{
			From: by, About: about, Remote: true, Unusable: d.warnOfUnusable("client", "id"),
			ResolveWithIP: func(ctx context.Context, key, ip string) (policy.Source, error) {
				return clientSource(service.Find(ctx, key, ip))
			},
		}
	}
	return nil
}

// warnOfUnusable returns a Resolver's Unusable. It logs the bad value, and the field that names the caller.
func (d *decoder) warnOfUnusable(prefix, field string) func(policy.Source, error) {
	warner := &fetch.Warner{Log: d.log, Message: "a caller's value cannot be used, and is taken as absent"}
	naming := &policy.Attribute{Name: prefix + "." + field, Field: field}
	return func(answer policy.Source, why error) {
		who, _ := answer.AppendValues(nil, naming) // a record does not fail
		warner.Warn(why, naming.Name, strings.Join(who, ", "))
	}
}

func clientSource(found record.Record, err error) (policy.Source, error) {
	switch {
	case err != nil:
		return nil, err
	case found == "":
		return nil, policy.UnknownClient
	}
	return client(found), nil
}

func (d *decoder) clientsFile(v value) *clients.Table {
	path, data := d.file(v, clients.MaxSize)
	table := reuse(d, v, fileSettings{v.Field, xxh3.Hash128(data)}, func() (*clients.Table, error) {
		table, fault := clients.Parse(data)
		if fault != nil {
			d.Err = &yamlfile.Error{File: path, Line: fault.Line, Err: fault.Err}
		}
		return table, nil
	})
	d.clientsPath, d.clientsTable = path, table
	return table
}

// checkClients finds a client in the file whose own values would have p refuse its requests as bad ones.
func (d *decoder) checkClients(p *policy.Policy) error {
	if d.clientsTable == nil {
		return nil
	}
	check := policyaccess.Of(p).ClientChecker()
	if fault := d.clientsTable.Check(func(r record.Record) error { return check(r) }); fault != nil {
		return &Error{File: d.clientsPath, Line: fault.Line, Err: fault.Err}
	}
	return nil
}

// A client is the source of client.*, whose names have no letter case.
type client record.Record

func (c client) AppendValues(dst []string, a *policy.Attribute) ([]string, error) {
	return record.Record(c).AppendValues(dst, strings.ToLower(a.Field)), nil
}

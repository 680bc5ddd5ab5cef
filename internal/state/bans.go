package state

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/internal/override/ban"
)

// bansFile lists the bans that the snapshot keeps in force, whose keys that has only as fingerprints.
const (
	bansFile    = "bans.json"
	bansVersion = 1
)

type savedBans struct {
	Version int         `json:"version"`
	Bans    []ban.Entry `json:"bans"`
}

func (c *Counts) saveBans() error {
	bans, err := ban.List(context.Background(), c.Store)
	if err != nil {
		return err
	}
	if len(bans) == 0 {
		return c.dir.remove(bansFile)
	}
	return c.dir.Replace(bansFile, func(w io.Writer) error {
		return json.MarshalWrite(w, savedBans{bansVersion, bans}, override.JSON)
	})
}

func (c *Counts) loadBans() error {
	data, err := readBounded(c.dir.File(bansFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var saved savedBans
	err = json.Unmarshal(data, &saved, override.JSON)
	switch {
	case saved.Version > bansVersion:
		return errLaterRelease(c.dir.File(bansFile), saved.Version, bansVersion)
	case err != nil:
		return c.dir.setAside(bansFile, fmt.Errorf("the file is damaged: %w", err))
	}
	return ban.Write(context.Background(), c.Store, saved.Bans, time.Now())
}

package policy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/throttle"
)

const (
	maxBlockLengths = 10
	// forgiveAfter is how long after its end a block still makes the next one longer.
	forgiveAfter = 24 * time.Hour
	// longestRace is the most time between decisions that are taken to be racing to start the same block.
	longestRace = 10 * time.Second
)

// A blockSchedule is a rule's block_for. The store starts every block at the first length, in the decision
// itself. What makes it longer is kept on limiters beside the rule's, so a fleet shares it and a snapshot has it.
type blockSchedule struct {
	lengths []time.Duration
	// starts[i] admits one of the racing decisions that all seem to start a block of lengths[i].
	starts []*weir.Limiter
	// earned[i] is paused while a key's next block has lengths[i+1]: until forgiveAfter past the end of its last.
	earned   []*weir.Limiter
	failures throttle.Throttle
}

func (c *compiler) blockSchedule(field string, r *rule) error {
	field += ".block_for"
	lengths := append([]time.Duration{r.BlockFor}, r.ThenBlockFor...)
	switch {
	case r.BlockFor == 0 && len(lengths) == 1:
		return nil
	case len(lengths) > maxBlockLengths:
		return configErrorf(field, "it has %d lengths; the most is %d", len(lengths), maxBlockLengths)
	case r.BlockFor == 0 || !slices.IsSorted(lengths):
		return configErrorf(field, "give lengths above 0s, from the shortest to the longest")
	case len(lengths) > 1 && slices.Max(lengths) > weir.MaxPause-forgiveAfter:
		return configErrorf(field, "each length must be under 100 years")
	}
	// No rule's name has a backslash, and the digest leaves room for the longest.
	digest := sha256.Sum256([]byte(r.limiter.Name()))
	b := &blockSchedule{lengths: lengths}
	for i, length := range lengths {
		once, err := weir.TokenBucket(1, min(max(length/2, time.Millisecond), longestRace), 1)
		if err != nil {
			return err
		}
		name := fmt.Sprintf(`block\%x\%d`, digest[:12], i)
		start, err := weir.New(name+`\start`, once, weir.WithStoreOf(r.limiter))
		if err != nil {
			return err
		}
		b.starts = append(b.starts, start)
		if i == 0 { // the first length need not be earned
			continue
		}
		earned, err := weir.New(name, once, weir.WithStoreOf(r.limiter))
		if err != nil {
			return err
		}
		b.earned = append(b.earned, earned)
	}
	r.blocks = b
	return nil
}

// seemsToStart reports whether a refusal left as long a pause as a new block has.
func (b *blockSchedule) seemsToStart(res *weir.Result) bool {
	return b != nil && res.Paused > 0 && res.Paused == b.lengths[0].Truncate(time.Microsecond)
}

// start gives the block that check seems to have started its true length, and corrects res.
// It returns that length, or 0 if another decision started the block.
func (b *blockSchedule) start(ctx context.Context, check weir.Check, res *weir.Result) time.Duration {
	ctx = context.WithoutCancel(ctx) // or a client could hang up to keep its block short
	length, started, err := b.lengthen(ctx, check)
	if err != nil {
		if b.failures.Allow(time.Minute) {
			slog.Warn("a block keeps the first length of block_for, since the store failed",
				"rule", check.Limiter.Name(), "error", err)
		}
		return b.lengths[0]
	}
	if length > b.lengths[0] {
		var again weir.Batch
		again.Add(check)
		if again.Peek(ctx) == nil && !again.Result(0).OK {
			*res = again.Result(0)
		}
	}
	if !started {
		return 0
	}
	return length
}

// lengthen pauses check's key for what is left of its block, and reports whether that is a new one.
func (b *blockSchedule) lengthen(ctx context.Context, check weir.Check) (left time.Duration, started bool, err error) {
	next, left, err := b.standing(ctx, check.Key)
	if err != nil {
		return 0, false, err
	}
	if left > 0 {
		return left, false, check.Limiter.Pause(ctx, check.Key, left)
	}
	left = b.lengths[next]
	claim, err := b.starts[next].Allow(ctx, check.Key)
	if err != nil || len(b.earned) == 0 {
		return left, claim.Allowed, err
	}
	if claim.Allowed { // first, so that the block is never over while this says that it lasts
		err = b.earned[min(next, len(b.earned)-1)].Pause(ctx, check.Key, left+forgiveAfter)
	}
	if err != nil {
		return 0, false, err
	}
	return left, claim.Allowed, check.Limiter.Pause(ctx, check.Key, left)
}

// standing returns the place among the lengths of a key's next block, and what is left of its last.
func (b *blockSchedule) standing(ctx context.Context, key string) (next int, left time.Duration, err error) {
	if len(b.earned) == 0 {
		return 0, 0, nil
	}
	var batch weir.Batch
	for _, l := range b.earned {
		batch.Add(l.Check(key, 1))
	}
	if err := batch.Peek(ctx); err != nil {
		return 0, 0, err
	}
	for i := range b.earned {
		if paused := batch.Result(i).Paused; paused > 0 {
			next, left = i+1, max(left, paused-forgiveAfter)
		}
	}
	return next, left, nil
}

// reset gives a key its whole budget back, ends its block, and forgets its earlier ones.
func (r *rule) reset(ctx context.Context, key string) error {
	var err error
	if r.blocks != nil {
		for _, l := range slices.Concat(r.blocks.starts, r.blocks.earned) {
			err = cmp.Or(err, l.Reset(ctx, key))
		}
	}
	return cmp.Or(err, r.limiter.Reset(ctx, key))
}

package redisstore

import (
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceguard/onceguard/core/driver"
)

//go:embed swap.lua
var swapSource string

var swapScript = newScript(swapSource)

// The script's short answers.
const (
	won int64 = iota
	full
	_ // unreadable, as is anything else that is not a value
	large
)

// A value is its stamp, then its record, whose second byte is its state.
const stampSize = 8

var errUnreplicated = errors.New("redisstore: fewer replicas than Options.WaitReplicas have the write")

// Apply applies an idempotency step.
func (s *Store) Apply(ctx context.Context, step driver.Step) (driver.Record, error) {
	if s.risk != nil {
		return driver.Record{}, s.risk
	}
	server, err := s.serverOf(ctx, recordKind, step.Key)
	if err != nil {
		return driver.Record{}, err
	}
	return server.records.Apply(ctx, step)
}

// swap sends a claim's first try as a plain SET, which costs the server a third
// of what a script does and settles both a new key and a replay.
func (s *Store) swap(ctx context.Context, swaps []driver.Swap) error {
	claims, others := make([]*driver.Swap, 0, len(swaps)), make([]*driver.Swap, 0, len(swaps))
	for i := range swaps {
		if swap := &swaps[i]; swap.Guess && swap.Old == 0 {
			claims = append(claims, swap)
		} else {
			others = append(others, swap)
		}
	}
	groups := split(s, others)
	calls := s.appendClaims(ctx, make([]redis.Cmder, 0, len(claims)+len(groups)), claims)
	for _, group := range groups {
		calls = append(calls, s.swapCall(ctx, group))
	}
	replicated, err := s.sendWrites(ctx, calls, swaps[0].Key)
	if err != nil {
		return err
	}
	for i, claim := range claims {
		readClaim(claim, calls[i].(*redis.StringCmd))
	}
	for i, group := range groups {
		readAnswers(group, calls[len(claims)+i].(*scriptCall))
	}
	for i := 0; !replicated && i < len(swaps); i++ {
		if swaps[i].Won {
			swaps[i].Won, swaps[i].Err = false, errUnreplicated
		}
	}
	return nil
}

func (s *Store) appendClaims(ctx context.Context, calls []redis.Cmder, claims []*driver.Swap) []redis.Cmder {
	const arity = 7
	names, args := s.names(recordKind, len(claims), func(i int) driver.Key { return claims[i].Key }), make([]any, 0, arity*len(claims))
	values := valuesOf(claims)
	var ttl any
	for i, claim := range claims {
		if i == 0 || claim.TTL != claims[i-1].TTL {
			ttl = millis(claim.TTL)
		}
		args = append(args, "set", &names[i], &values[i], "nx", "get", "px", ttl)
		call := redis.NewStringCmd(ctx, args[i*arity:len(args):len(args)]...)
		call.SetFirstKeyPos(1)
		calls = append(calls, call)
	}
	return calls
}

func readClaim(claim *driver.Swap, call *redis.StringCmd) {
	switch row, err := call.Result(); {
	case len(row) > stampSize+1 && driver.State(row[stampSize+1]) == driver.Finished:
		claim.Found = found(row, timeless)
	case row == "" && errors.Is(err, redis.Nil):
		claim.Won = true
	case row != "" || err == nil || redis.HasErrorPrefix(err, "WRONGTYPE") || redis.HasErrorPrefix(err, "OOM"):
		claim.Found.Unread = true // the script can tell more
	default:
		claim.Err = err
	}
}

func (s *Store) swapCall(ctx context.Context, swaps []*driver.Swap) redis.Cmder {
	conditions := make([]byte, 1, 8+24*len(swaps))
	if swaps[0].Whole { // such a swap travels alone
		conditions[0] = 1
	}
	conditions = append(binary.BigEndian.AppendUint32(conditions, stampSize+driver.LargeRow), driver.Slack)
	args, values := make([]any, 1+len(swaps)), valuesOf(swaps)
	for i, swap := range swaps {
		if swap.Old == 0 {
			conditions = append(conditions, 0)
		} else {
			conditions = binary.BigEndian.AppendUint64(append(conditions, stampSize), swap.Old)
		}
		var buf [20]byte
		ttl := strconv.AppendInt(buf[:0], millis(swap.TTL), 10)
		conditions, args[1+i] = append(append(conditions, byte(len(ttl))), ttl...), &values[i]
	}
	args[0] = conditions
	return swapScript.call(ctx, s.names(recordKind, len(swaps), func(i int) driver.Key { return swaps[i].Key }), args...)
}

func readAnswers(swaps []*driver.Swap, call *scriptCall) {
	answers, err := call.Slice()
	if err == nil && len(answers) != len(swaps) {
		err = fmt.Errorf("redisstore: %d answers to %d swaps", len(answers), len(swaps))
	}
	for i, swap := range swaps {
		if swap.Err = err; err == nil {
			readAnswer(swap, answers[i])
		}
	}
}

// timeless is the time left of a finished record, for which it does not matter,
// and of a value that has lost its TTL.
const timeless = 3 * driver.MaxTTL

func readAnswer(swap *driver.Swap, answer any) {
	left := timeless
	if pair, ok := answer.([]any); ok && len(pair) == 2 {
		if millis, _ := pair[1].(int64); millis >= 0 {
			left = time.Duration(millis) * time.Millisecond
		}
		answer = pair[0]
	}
	if row, ok := answer.(string); ok && len(row) > stampSize {
		swap.Found = found(row, left)
		return
	}
	switch answer {
	case "":
	case won:
		swap.Won = true
	case large:
		swap.Found.Large = true
	case full:
		swap.Err = driver.ErrFull
	default:
		swap.Err = driver.ErrUnreadable
	}
}

// valuesOf returns the swaps' new values, which share one allocation. A read has none.
func valuesOf(swaps []*driver.Swap) []string {
	var all strings.Builder
	size := 0
	for _, swap := range swaps {
		size += stampSize + len(swap.Data)
	}
	all.Grow(size)
	values := make([]string, len(swaps))
	for i, swap := range swaps {
		if start := all.Len(); swap.New != 0 {
			var stamp [stampSize]byte
			all.Write(binary.BigEndian.AppendUint64(stamp[:0], swap.New))
			all.WriteString(swap.Data)
			values[i] = all.String()[start:]
		}
	}
	return values
}

func found(row string, left time.Duration) driver.Row {
	return driver.Row{Stamp: binary.BigEndian.Uint64([]byte(row[:stampSize])), Data: row[stampSize:], Left: left}
}

func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

package redisstore

import (
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/onceguard/onceguard/core/driver"
)

//go:embed swap.lua
var swapSource string

var swapScript = newScript(swapSource)

// The script's short answers.
const (
	won int64 = iota
	full
	unreadable
	large
	unreplicated // never from the script: it won, but WAIT fell short
)

// A value is its stamp, then its record.
const stampSize = 8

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

func (s *Store) swap(ctx context.Context, swaps []driver.Swap) error {
	groups := split(s, swaps)
	args := make([][]any, len(groups))
	for i, group := range groups {
		args[i] = s.swapArgs(group)
	}
	// A re-sent swap finds its own write, which WAIT would then not cover.
	waits := s.opts.WaitReplicas > 0
	calls, err := run(ctx, swapScript, args, waits, func(calls []call) error {
		if waits {
			return s.sendAndWait(ctx, calls, s.name(recordKind, swaps[0].Key))
		}
		s.send(ctx, calls)
		return nil
	})
	if err != nil {
		return err
	}
	for i, group := range groups {
		answers, err := calls[i].Slice()
		if err == nil && len(answers) != len(group) {
			err = fmt.Errorf("redisstore: %d answers to %d swaps", len(answers), len(group))
		}
		for j := range group {
			if group[j].Err = err; err == nil {
				readAnswer(&group[j], answers[j])
			}
		}
	}
	return nil
}

func (s *Store) swapArgs(swaps []driver.Swap) []any {
	last := stampSize + driver.LargeRow
	if swaps[0].Whole { // such a swap travels alone
		last = -1
	}
	args := append(swapScript.newCall(len(swaps), 2+3*len(swaps)), last, driver.Slack)
	for i := range swaps {
		swap := &swaps[i]
		args[3+i] = s.name(recordKind, swap.Key)
		args = append(args, stamped(swap.Old, ""), stamped(swap.New, swap.Data), (swap.TTL + time.Millisecond - 1).Milliseconds())
	}
	return args
}

// stamped returns nothing for the stamp 0.
func stamped(stamp uint64, data string) string {
	if stamp == 0 {
		return ""
	}
	var buf [stampSize]byte
	binary.BigEndian.PutUint64(buf[:], stamp)
	return string(buf[:]) + data
}

func readAnswer(swap *driver.Swap, answer any) {
	// A row that comes with no time left is one whose time does not matter.
	left := 3 * driver.MaxTTL
	if pair, ok := answer.([]any); ok && len(pair) == 2 {
		if millis, _ := pair[1].(int64); millis >= 0 {
			left = time.Duration(millis) * time.Millisecond
		}
		answer = pair[0]
	}
	if row, ok := answer.(string); ok && len(row) > stampSize {
		swap.Found = driver.Row{Stamp: binary.BigEndian.Uint64([]byte(row[:stampSize])), Data: row[stampSize:], Left: left}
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
	case unreplicated:
		swap.Err = errors.New("redisstore: fewer replicas than Options.WaitReplicas have the write")
	case unreadable:
		fallthrough
	default:
		swap.Err = driver.ErrUnreadable
	}
}

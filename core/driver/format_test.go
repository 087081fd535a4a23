package driver

import (
	"encoding/hex"
	"errors"
	"strings"
	"testing"
	"time"
)

func samples() (running, finished, freed, windows string) {
	step := Step{Op: Claim, Token: 0x0102030405060708, Fingerprint: [32]byte{0xAA, 31: 0xBB}, Caller: 9, Lease: time.Second, TTL: time.Hour}
	after := func(op Op, stored string) string {
		step.Op, step.Body = op, []byte("ok")
		_, w, _ := step.Apply(stored, 2*time.Hour)
		return w.Data
	}
	running = after(Claim, "")
	var ws Windows
	ws.Apply(&Hit{Cost: 2, Rules: []Rule{{5, time.Second}, {500, time.Hour}}}, 0x060504030201*1000)
	return running, after(Finish, running), after(Free, running), ws.Encode()
}

// These are format version 1. Stores hold them: never change one.
func TestGolden(t *testing.T) {
	running, finished, freed, windows := samples()
	owner := "0102030405060708" + "aa" + strings.Repeat("00", 30) + "bb" + "0000000000000009"
	key := (&Hit{Limiter: 1, Key: "203.0.113.7"}).StoreKey()
	for got, want := range map[string]string{
		running:        "0101" + owner + "00" + "00000036ee80",
		finished:       "0102" + owner + "6f6b",
		freed:          "0104" + strings.Repeat("00", 55) + "0102030405060708",
		windows:        "01" + "00000003e8" + "00000000020001" + "000605040302010000000002" + "000036ee80" + "00000000020001" + "000605040302010000000002",
		string(key[:]): "80bc791f19a25af41bc832daabcad5e6",
	} {
		if got := hex.EncodeToString([]byte(got)); got != want {
			t.Errorf("it is %s, want %s", got, want)
		}
	}
}

func TestALaterFormatIsNeverTakenForAFreeKey(t *testing.T) {
	running, _, _, windows := samples()
	_, w, err := (&Step{Op: Claim, Token: 1}).Apply("\x02"+running[1:], time.Hour)
	if !errors.Is(err, ErrUnreadable) || w.Data != "" {
		t.Errorf("a record gave %v and wrote %q", err, w.Data)
	}
	if _, err := DecodeWindows("\x02" + windows[1:]); !errors.Is(err, ErrUnreadable) {
		t.Errorf("windows gave %v", err)
	}
}

func FuzzRecord(f *testing.F) {
	running, finished, freed, _ := samples()
	for _, seed := range []string{running, finished, freed} {
		f.Add(seed, uint8(Claim))
	}
	f.Fuzz(func(t *testing.T, data string, op uint8) {
		var r Record
		if r.decode(data) != nil {
			return
		}
		if again := r.encode([]byte(r.Body)); again != data {
			t.Fatalf("%x was written back as %x", data, again)
		}
		step := Step{Op: Op(op % 8), Token: r.Token ^ uint64(op>>7), Rerun: true, Fingerprint: r.Fingerprint, Lease: time.Second, TTL: time.Hour}
		if _, w, _ := step.Apply(data, time.Minute); w.Data != "" {
			if _, second, err := step.Apply(w.Data, w.TTL); err != nil || second.Data != "" && second.Data != w.Data {
				t.Fatalf("step %d is not safe to apply twice to %x (error %v)", step.Op, data, err)
			}
		}
	})
}

func FuzzWindows(f *testing.F) {
	_, _, _, windows := samples()
	f.Add(windows)
	f.Fuzz(func(t *testing.T, data string) {
		ws, err := DecodeWindows(data)
		if err != nil {
			return
		}
		v, _ := ws.Apply(&Hit{Cost: 1, Rules: []Rule{{3, time.Second}, {500, time.Hour}}}, 0)
		if _, err := DecodeWindows(ws.Encode()); err != nil || v.RetryAfter < 0 || v.Remaining < 0 {
			t.Fatalf("%x gave %+v, then %v", data, v, err)
		}
	})
}

// Bench times onceguard and its peers on equal work, interleaved in one run, and
// prints Markdown tables of median ratios. It starts its own servers on loopback.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/onceguard/onceguard/internal/testbed"
)

var (
	only    = flag.String("run", "", "run only the rows whose `section/name` matches this pattern")
	rounds  = flag.Int("rounds", 5, "rounds per row")
	span    = flag.Duration("time", 300*time.Millisecond, "time per contender and round")
	chart   = flag.String("chart", "", "write the first section's ratios to this SVG `file`")
	profile = flag.String("cpuprofile", "", "run onceguard alone, and write a CPU profile to this `file`")
	serve   = flag.String("serve", "", "serve the demo with these `guards`, for the rows that use wrk")
)

// bench owns what a run starts.
type bench struct {
	cleanups []func()
	only     *regexp.Regexp
	urls     map[string]string
	servers  *bench // which outlives rounds
}

func (*bench) Helper()            {}
func (b *bench) Cleanup(f func()) { b.cleanups = append(b.cleanups, f) }

func (*bench) Fatalf(format string, args ...any)  { panic(fmt.Sprintf(format, args...)) }
func (b *bench) Skipf(format string, args ...any) { b.Fatalf(format, args...) }

func (b *bench) close() {
	for _, cleanup := range slices.Backward(b.cleanups) {
		cleanup()
	}
	b.cleanups = nil
}

// must returns v. A benchmark that goes wrong has nothing to report.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func main() {
	if flag.Parse(); *serve != "" {
		log.Fatal(serveDemo(*serve, flag.Arg(0)))
	}
	b := &bench{only: regexp.MustCompile(*only), urls: map[string]string{}}
	b.servers = b
	defer b.close()
	if *profile != "" {
		testbed.Must(b, pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	if results := b.section("Targets", targetRows()); *chart != "" {
		testbed.Must(b, os.WriteFile(*chart, drawChart(results), 0o600))
	}
	b.section("Redis", redisRows())
	b.section("Windows", windowRows())
	b.section("Stores", storeRows())
	b.section("Adapters", adapterRows())
	b.section("Bodies", bodyRows())
	for _, table := range []struct {
		title string
		print func(*bench)
	}{{"Scale", printScale}, {"Sockets", printSockets}, {"Exactness", printExactness}} {
		if b.only.MatchString(table.title + "/") {
			fmt.Printf("\n### %s\n\n", table.title)
			table.print(b)
		}
	}
}

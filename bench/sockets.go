package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gofiber/fiber/v2"
	fiberonce "github.com/gofiber/fiber/v2/middleware/idempotency"
	fiberlimit "github.com/gofiber/fiber/v2/middleware/limiter"

	"github.com/onceguard/onceguard/core/ratelimit"
	"github.com/onceguard/onceguard/examples/payments/service"
	"github.com/onceguard/onceguard/internal/testbed"
)

var guardings = []string{"none", "onceguard's two", "Fiber's two"}

// serveDemo serves the demo on Fiber v2, with a limit that wrk cannot reach.
func serveDemo(guards, addr string) error {
	const limit = 1e9
	l, app := must(new(net.ListenConfig).Listen(context.Background(), "tcp", addr)), fiber.New(fiber.Config{DisableStartupMessage: true})
	switch b := new(bench); guards {
	case guardings[1]:
		return must(service.New("fiber", service.Routes{
			Guard: b.guard(inMemory), Limiter: b.limiter(inMemory, ratelimit.Rule{Limit: limit, Window: time.Hour}),
			Charge: service.Charge, Metrics: http.NotFoundHandler(),
		})).Serve(l)
	case guardings[2]:
		app.Use(fiberlimit.New(fiberlimit.Config{Max: limit, Expiration: time.Hour}), fiberonce.New(fiberonce.Config{KeyHeader: keyHeader}))
	}
	app.Post("/charge", service.Handler(service.Charge).Fiber)
	return app.Listener(l)
}

const wrkScript = `local n = 0
function request()
  n = n + 1
  return wrk.format("POST", "/charge", {["Content-Type"] = "application/json", ["Idempotency-Key"] = string.format("%036d", n)}, '` + chargeJSON + `')
end`

var wrkRate = regexp.MustCompile(`Requests/sec:\s+([\d.]+)`)

func (b *bench) wrk(guards string) float64 {
	round := new(bench)
	defer round.close()
	demo := testbed.NewServer(round)
	demo.Start(must(os.Executable()), "-serve", guards, demo.Addr)
	script := filepath.Join(demo.Dir, "charge.lua")
	testbed.Must(b, os.WriteFile(script, []byte(wrkScript), 0o600))
	output := string(must(exec.CommandContext(context.Background(), testbed.Program(b, "wrk"), "-t1", "-c64", "-d3s", "-s", script, "http://"+demo.Addr).Output()))
	if strings.Contains(output, "Non-2xx") || strings.Contains(output, "Socket errors") {
		panic(output)
	}
	return must(strconv.ParseFloat(wrkRate.FindStringSubmatch(output)[1], 64))
}

func printSockets(b *bench) {
	rates := make([][]float64, len(guardings))
	for range *rounds {
		for i, guards := range guardings {
			rates[i] = append(rates[i], b.wrk(guards))
		}
	}
	fmt.Println("| Guards | First requests |\n|---|---|")
	for i, guards := range guardings {
		fmt.Printf("| %s | %s |\n", guards, sample{rate: median(*rounds, func(j int) float64 { return rates[i][j] })})
	}
}

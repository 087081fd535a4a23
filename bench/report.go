package main

import (
	"fmt"
	"html"
	"strings"
	"time"
)

func (b *bench) section(title string, rows []row) (results []result) {
	for _, r := range rows {
		if !b.only.MatchString(title + "/" + r.name) {
			continue
		}
		if len(results) == 0 {
			fmt.Printf("\n### %s\n\n| Work | onceguard | Others | Ratio |\n|---|---|---|---|\n", title)
		}
		results = append(results, b.compare(r))
		fmt.Println(results[len(results)-1])
	}
	return results
}

func (r result) String() string {
	var others []string
	for i, c := range r.contenders[1:] {
		others = append(others, c.name+" "+r.medians[i+1].String())
	}
	var ratio string
	if len(others) > 0 {
		if ratio = fmt.Sprintf("%.2fx", r.ratio); r.ratio < 0.1 {
			ratio = fmt.Sprintf("%.2gx", r.ratio)
		}
	}
	if r.target > 0 && r.ratio >= r.target {
		ratio += fmt.Sprintf(" (target %g)", r.target)
	} else if r.target > 0 {
		ratio += fmt.Sprintf(" (**misses** %g)", r.target)
	}
	return fmt.Sprintf("| %s | %s | %s | %s |", r.name, r.medians[0], strings.Join(others, "; "), ratio)
}

func (s sample) String() string {
	text := fmt.Sprintf("%.0f/s", s.rate)
	switch {
	case s.rate >= 1e6:
		text = fmt.Sprintf("%.2fM/s", s.rate/1e6)
	case s.rate >= 1e3:
		text = fmt.Sprintf("%.3gk/s", min(s.rate/1e3, 999))
	}
	if s.p99 > 0 {
		text += fmt.Sprintf(", p99 %.2f ms", float64(s.p99)/float64(time.Millisecond))
	}
	return text
}

func drawChart(results []result) []byte {
	const left, line, width = 330, 26, 380
	longest := 1.0
	for _, r := range results {
		longest = max(longest, r.ratio)
	}
	height, scale := line*(len(results)+2), width/longest
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n"+
		`<rect width="100%%" height="100%%" fill="white"/><text x="%d" y="18">Throughput, as a multiple of the fastest other</text>`+"\n", left+width+60, height, left)
	for i, r := range results {
		y := line * (i + 1)
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="18" fill="#3b7dd8"/>`+
			`<text x="%.0f" y="%[2]d">%.2[8]fx</text>`+"\n", left-8, y+16, html.EscapeString(r.name), left, y+3, r.ratio*scale, left+max(r.ratio, 1)*scale+6, r.ratio)
	}
	return fmt.Appendf(svg, `<path d="M%.0f %dV%d" stroke="black" stroke-dasharray="3"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">1x</text></svg>`+"\n",
		left+scale, line, height-line, height-8)
}

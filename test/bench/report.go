package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// series is the values of one figure, as a rule one for each round.
type series []float64

func (s *series) add(value float64) { *s = append(*s, value) }

// quantile interpolates between the nearest two values.
func (s series) quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(s))
	whole, part := math.Modf(q * float64(len(s)-1))
	below := int(whole)
	return sorted[below] + part*(sorted[min(below+1, len(s)-1)]-sorted[below])
}

func (s series) median() float64 { return s.quantile(0.5) }

// over divides round by round, which cancels what a round's values have in common.
func (s series) over(other series) series {
	ratios := make(series, len(s))
	for i := range s {
		ratios[i] = s[i] / other[i]
	}
	return ratios
}

// String gives the median, and half the distance between the quartiles.
func (s series) String() string {
	switch {
	case len(s) == 0:
		return "-"
	case len(s) == 1 || s.median() == 0:
		return figure(s.median())
	}
	return fmt.Sprintf("%s ±%.0f%%", figure(s.median()), 50*(s.quantile(0.75)-s.quantile(0.25))/math.Abs(s.median()))
}

// figure rounds to three significant digits, and groups thousands.
func figure(value float64) string {
	if value == math.Trunc(value) && math.Abs(value) < 100 {
		return strconv.Itoa(int(value))
	}
	if value < 0 {
		return "-" + figure(-value)
	}
	value = number(strconv.FormatFloat(value, 'g', 3, 64))
	text := strconv.FormatFloat(value, 'f', max(2-int(math.Floor(math.Log10(value))), 0), 64)
	for at := len(text) - 3; at > 0 && value >= 1000; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

// atMost is a bound on the median of a figure.
type atMost float64

// row is a table's row that holds figures against the bound.
func (bound atMost) row(what string, figures ...series) []string {
	row := []string{what, fmt.Sprint(float64(bound), " or less")}
	for _, s := range figures {
		verdict := " met"
		if s.median() > float64(bound) {
			verdict = " MISSED"
		}
		row = append(row, s.String()+verdict)
	}
	return row
}

// table prints Markdown that also reads well in a terminal. The first row is the heading.
func (b *bench) table(title string, rows ...[]string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	rule := make([]string, len(widths))
	for i, width := range widths {
		rule[i] = strings.Repeat("-", width)
	}
	fmt.Fprintf(b.out, "\n%s\n\n", title)
	for _, row := range slices.Insert(rows, 1, rule) {
		for i, cell := range row {
			fmt.Fprintf(b.out, "| %-*s ", widths[i], cell)
		}
		fmt.Fprintln(b.out, "|")
	}
}

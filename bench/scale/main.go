// Command scale measures a broker at large sizes and off the usual benchmark's
// path, holds each figure against its target, and exits 1 on a miss.
//
//	go run ./bench/scale ./leveret [CASE...]           a fresh Leveret for each case
//	go run ./bench/scale -url URL [CASE...]            any broker on loopback
//	go run ./bench/scale -url URL ./leveret [CASE...]  both in turns, with ratios
//
// A case also fails if a message is lost, repeated, reordered or damaged.
// Memory is the process's anonymous memory, and a megabyte is 1,000,000 bytes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

type options struct {
	binary  string   // Leveret, or empty
	other   *address // a broker that is already running, or nil
	scale   float64
	measure time.Duration
	rounds  int
}

func main() {
	o, cases, err := parseArguments()
	if err != nil {
		fmt.Fprintln(os.Stderr, "scale:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var results []result
	for _, c := range cases {
		if ctx.Err() == nil {
			results = append(results, runCase(ctx, o, c))
		}
	}
	passed := printTable(os.Stdout, o, results)
	if !passed || ctx.Err() != nil {
		os.Exit(1)
	}
}

func parseArguments() (o options, cases []benchCase, err error) {
	url := flag.String("url", "", "the `URL` of a running broker on loopback, for the speed and growth cases")
	flag.Float64Var(&o.scale, "scale", 1, "multiply the sizes, but not the targets, by this")
	flag.DurationVar(&o.measure, "time", 2*time.Second, "how long each rate is measured")
	flag.IntVar(&o.rounds, "rounds", 1, "run each case this often and report medians")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: scale [flags] [PATH/TO/leveret] [CASE or GROUP...]\n\nData folders go under $TMPDIR.")
		flag.PrintDefaults()
		fmt.Fprint(os.Stderr, "\nThe default is size, or with -url, speed and growth.\n", listCases())
	}
	flag.Parse()
	if !(o.scale > 0 && o.scale <= 10) || o.measure <= 0 || o.rounds < 1 {
		return o, nil, errors.New("-time and -rounds must be positive, and -scale above 0 and at most 10")
	}
	names, defaults := flag.Args(), []string{sizeGroup}
	if len(names) > 0 && casesNamed(names[0]) == nil {
		if info, err := os.Stat(names[0]); err != nil || info.IsDir() {
			return o, nil, fmt.Errorf("%q is neither a case nor a program (see -help)", names[0])
		}
		o.binary = names[0]
		names = names[1:]
	}
	if *url != "" {
		o.other, err = parseAddress(*url)
		if err != nil {
			return o, nil, err
		}
		defaults = []string{speedGroup, growthGroup}
	} else if o.binary == "" {
		return o, nil, errors.New("name a Leveret binary, or give -url (see -help)")
	}
	if len(names) == 0 {
		names = defaults
	}
	for _, name := range names {
		found := casesNamed(name)
		if found == nil {
			return o, nil, fmt.Errorf("there is no case %q (see -help)", name)
		}
		if o.other != nil && found[0].group != speedGroup && found[0].group != growthGroup {
			return o, nil, fmt.Errorf("%q needs a broker of its own, so it cannot run with -url", name)
		}
		cases = append(cases, found...)
	}
	return o, cases, nil
}

// runCase lets the brokers take turns, so that a busy spell of the machine hits both.
func runCase(ctx context.Context, o options, c benchCase) result {
	r := result{name: c.name}
	turn := func(broker string, into *[][]figure, prepare func(*trial)) {
		if r.err != nil {
			return
		}
		fmt.Fprintf(os.Stderr, "%s on %s\n", c.name, broker)
		figures, err := runTrial(ctx, o, func(t *trial) {
			prepare(t)
			c.run(t)
			if t.node != nil && c.group != clusterGroup {
				t.note("broker's CPU time", t.node.cpuTime().Seconds(), "s")
			}
		})
		*into = append(*into, figures)
		if err != nil {
			r.err = fmt.Errorf("on %s: %w", broker, err)
		}
	}
	for range o.rounds {
		if o.binary != "" {
			turn(o.binary, &r.own, func(t *trial) {
				if c.group == sizeGroup {
					t.needDisk(40e9 * o.scale)
				}
				if c.group != clusterGroup {
					t.newNode(c.flags).start()
				}
			})
		}
		if o.other != nil {
			turn(o.other.hostPort, &r.other, func(t *trial) { t.broker = *o.other })
		}
	}
	return r
}

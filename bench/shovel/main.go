// Command shovel times a shovel between two Leverets, and one between two
// RabbitMQs, all on loopback. Run it from the repository's root:
//
//	go run ./bench/shovel [-messages 50000] [-rounds 3] [-port 26000] ./leveret
//
// It exits with 1 if Leveret's is less than three times as fast.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	bodyBytes = 1000
	target    = 3.0
	patience  = 5 * time.Minute
	queue     = "moved"
)

// broker is an AMQP port on loopback, with the HTTP API on the next.
type broker int

func (b broker) uri() string { return fmt.Sprintf("amqp://guest:guest@127.0.0.1:%d", b) }

func (b broker) api(method, path, body string) error {
	r, err := http.NewRequest(method, fmt.Sprintf("http://guest:guest@127.0.0.1:%d/api/%s", b+1, path), strings.NewReader(body))
	if err != nil {
		return err
	}
	r.Header.Set("Content-Type", "application/json")
	answer, err := http.DefaultClient.Do(r)
	if err != nil {
		return err
	}
	if answer.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s on port %d: %s", method, path, b+1, answer.Status)
	}
	return errors.Join(err, answer.Body.Close())
}

// await returns the last error of check once patience has run out, or ctx has ended.
func await(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		if err := check(); err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func main() {
	messages := flag.Int("messages", 50_000, "the backlog that each round moves")
	rounds := flag.Int("rounds", 3, "the figures are medians of so many")
	port := flag.Int("port", 26000, "the first of 40 ports")
	flag.Parse()
	if flag.NArg() != 1 || *messages < 1 || *rounds < 1 {
		fmt.Fprintln(os.Stderr, "usage: shovel [-messages N] [-rounds N] [-port N] PATH/TO/leveret")
		os.Exit(2)
	}
	if err := run(flag.Arg(0), broker(*port), *messages, *rounds); err != nil {
		fmt.Fprintln(os.Stderr, "shovel:", err)
		os.Exit(1)
	}
}

// pair is a shovel's source and its target.
type pair [2]broker

func run(binary string, first broker, messages, rounds int) (err error) {
	ctx, release := signal.NotifyContext(context.Background(), os.Interrupt) // so that the brokers are stopped
	defer release()
	leverets := pair{first, first + 10}
	rabbits := pair{first + 20, first + 30}
	for _, b := range slices.Concat(leverets[:], rabbits[:]) {
		var stop func() error
		if slices.Contains(leverets[:], b) {
			stop, err = startLeveret(binary, b)
		} else {
			stop, err = startRabbitMQ(b)
		}
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, stop()) }()
		if err := await(ctx, func() error { return b.api("GET", "shovels", "") }); err != nil {
			return err
		}
	}
	return compare(ctx, leverets, rabbits, messages, rounds)
}

// compare lets the two pairs take turns, so that a busy spell of the machine hits both.
func compare(ctx context.Context, leverets, rabbits pair, messages, rounds int) (missed error) {
	fmt.Println("| The shovel runs at | Leveret, a second | RabbitMQ, a second | Ratio |\n| --- | --- | --- | --- |")
	for runner, place := range []string{"the source", "the target"} {
		rates := map[pair][]float64{}
		for _, ends := range slices.Repeat([]pair{leverets, rabbits}, rounds) {
			rate, err := measure(ctx, ends, runner, messages)
			if err != nil {
				return err
			}
			rates[ends] = append(rates[ends], rate)
		}
		ours := median(rates[leverets])
		theirs := median(rates[rabbits])
		fmt.Printf("| %s | %.0f | %.0f | %.1f |\n", place, ours, theirs, ours/theirs)
		if ours < target*theirs {
			missed = fmt.Errorf("the target of %v times is missed", target)
		}
	}
	return missed
}

func median(all []float64) float64 {
	slices.Sort(all)
	return all[len(all)/2]
}

func startLeveret(binary string, b broker) (stop func() error, err error) {
	cache, err := os.UserCacheDir() // a real disk, as RabbitMQ gets
	if err == nil {
		err = os.MkdirAll(cache, 0o700)
	}
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(cache, "leveret-shovel")
	if err != nil {
		return nil, err
	}
	node := exec.Command(binary, "serve", "--data-dir", dir, "--amqp-listen", fmt.Sprint("127.0.0.1:", b), "--http-listen", fmt.Sprint("127.0.0.1:", b+1))
	return func() error { return errors.Join(node.Process.Signal(os.Interrupt), node.Wait(), os.RemoveAll(dir)) }, node.Start()
}

func startRabbitMQ(b broker) (stop func() error, err error) {
	script := func(verb string) error {
		command := exec.Command(filepath.Join("bench", "reference-rabbitmq"), verb, strconv.Itoa(int(b)))
		command.Stderr = os.Stderr
		return command.Run()
	}
	return func() error { return script("stop") }, script("start")
}

// measure fills a durable classic queue at the source, and times from setting
// the shovel until the target has it all. Everything else is the default.
// The shovel runs at ends[runner].
func measure(ctx context.Context, ends pair, runner, messages int) (rate float64, err error) {
	var channels [2]*amqp.Channel
	for i, b := range ends {
		conn, failure := amqp.Dial(b.uri())
		if failure != nil {
			return 0, failure
		}
		defer func() { err = errors.Join(err, b.api("DELETE", "queues/%2F/"+queue, ""), conn.Close()) }()
		channels[i], err = conn.Channel()
		if err == nil {
			_, err = channels[i].QueueDeclare(queue, true, false, false, false, nil)
		}
		if err != nil {
			return 0, err
		}
	}
	if err := fill(channels[0], messages); err != nil {
		return 0, err
	}
	uris := [2]string{ends[0].uri(), ends[1].uri()}
	uris[runner] = "amqp://"
	const path = "parameters/shovel/%2F/bench"
	began := time.Now()
	value := fmt.Sprintf(`{"value":{"src-uri":%q,"dest-uri":%q,"src-queue":%q,"dest-queue":%[3]q,"ack-mode":"on-confirm"}}`, uris[0], uris[1], queue)
	if err := ends[runner].api("PUT", path, value); err != nil {
		return 0, err
	}
	err = await(ctx, func() error {
		q, err := channels[1].QueueDeclarePassive(queue, true, false, false, false, nil)
		if err == nil && q.Messages != messages {
			err = fmt.Errorf("the target has %d messages of %d", q.Messages, messages)
		}
		return err
	})
	return float64(messages) / time.Since(began).Seconds(), errors.Join(err, ends[runner].api("DELETE", path, ""))
}

// fill gives each message a random body, which no store can compress.
func fill(ch *amqp.Channel, messages int) error {
	if err := ch.Confirm(false); err != nil {
		return err
	}
	random := rand.NewChaCha8([32]byte{})
	body := make([]byte, bodyBytes)
	for sent := 1; sent <= messages; sent++ {
		_, _ = random.Read(body) // it never fails
		confirm, err := ch.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body})
		if err != nil {
			return err
		}
		if (sent%1000 == 0 || sent == messages) && !confirm.Wait() {
			return errors.New("the source refuses a message")
		}
	}
	return nil
}

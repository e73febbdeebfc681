package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/leveret/leveret/cmd/leveret/internal/config"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/cmd/leveret/internal/migrate"
	"github.com/leveret/leveret/internal/textfile"
)

const (
	// migrateTimeout is for one request, which may carry all definitions or the largest message.
	migrateTimeout = 5 * time.Minute
	maxParallel    = 64
	// exitIncomplete says that messages or consumers are still at the source.
	exitIncomplete exitStatus = 2

	fromPasswordVariable = "LEVERET_FROM_PASSWORD"
)

func migrateCommand() *cli.Command {
	return &cli.Command{
		Name:  "migrate",
		Usage: "move a running RabbitMQ's definitions and messages here",
		Description: "Without --apply it changes nothing, and reports what will carry over and what will not.\n" +
			"A password that --from lacks is taken from $" + fromPasswordVariable + ", or asked for.\n" +
			"It exits with 2 if messages or consumers are still at the source, and can always be run again.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "from", Usage: "the source's management `URL`, as http[s]://USER@HOST:15672 [$LEVERET_FROM_URL]"},
			&cli.StringFlag{Name: "from-amqp", DefaultText: "the host of --from, and the port that it lists", Usage: "the source's AMQP `ADDRESS`, as amqp[s]://HOST:PORT"},
			&cli.StringFlag{Name: "from-ca-file", Usage: "trust the certificates in `FILE` for the source"},
			&cli.StringFlag{Name: "from-cert-file", Usage: "show the source's AMQP listener the certificate in `FILE`"},
			&cli.StringFlag{Name: "from-key-file", DefaultText: "the certificate's file", Usage: "the `FILE` with that certificate's key"},
			dataDirFlag(),
			&cli.StringFlag{Name: "url", Usage: "reach the target at this management `URL`, instead of through its data folder [$LEVERET_URL]"},
			&cli.StringFlag{Name: "ca-file", Usage: "trust the certificates in `FILE` for the target [$LEVERET_CA_FILE]"},
			&cli.BoolFlag{Name: "apply", Usage: "import the definitions and move the messages"},
			&cli.BoolFlag{Name: "follow", Usage: "with --apply, go on moving what arrives until Ctrl-C"},
			&cli.StringFlag{Name: "vhost", Usage: "move only the messages in the vhost `NAME`"},
			&cli.StringFlag{Name: "queues", Usage: "move only the messages of queues whose names match `REGEXP`"},
			&cli.BoolFlag{Name: "skip-unsupported", Usage: "go on without the definitions that the target refuses"},
			&cli.BoolFlag{Name: "reimport", Usage: "import again what an earlier run has, undoing changes at the target"},
			&cli.BoolFlag{Name: "even-with-consumers", Usage: "also take from queues that have consumers at the source"},
			&cli.BoolFlag{Name: "even-with-delivery-limit", Usage: "also take from queues whose delivery limit cannot be lifted, where a kill can lose a message"},
			&cli.BoolFlag{Name: "even-with-loss", Usage: "import policies although they remove messages or queues that the target has"},
			&cli.BoolFlag{Name: "allow-shorter-ttl", Usage: "also move messages that would expire sooner at the target"},
			&cli.BoolFlag{Name: "allow-rehash", Usage: "also move the queues behind a hash exchange, which breaks the order of its keys"},
			&cli.BoolFlag{Name: "restart-ttl", Usage: "count each TTL from the move, whatever the source shows of a message's age"},
			&cli.BoolFlag{Name: "trust-timestamps", Usage: "count a TTL from the message's timestamp, which must be the time of its publishing"},
			&cli.IntFlag{Name: "parallel", Value: 8, Usage: "move `N` queues at once, each on a connection"},
			&cli.DurationFlag{Name: "patience", Value: time.Minute, Usage: "wait this `DURATION` for a target that is away, and for consumers that have left the source"},
			&cli.StringFlag{Name: "rescue-dir", Value: ".", Usage: "keep in `DIR` each message that is on its last delivery, until the target has it"},
			&cli.BoolFlag{Name: "verbose", Usage: "cut no list in the report short"},
		},
		Action: runMigrate,
	}
}

// migrateOptions returns all but the ways to the two brokers.
func migrateOptions(c *cli.Context) (migrate.Options, error) {
	o := migrate.Options{
		FromAMQP:              c.String("from-amqp"),
		Apply:                 c.Bool("apply"),
		Follow:                c.Bool("follow"),
		VHost:                 c.String("vhost"),
		SkipUnsupported:       c.Bool("skip-unsupported"),
		Reimport:              c.Bool("reimport"),
		EvenWithConsumers:     c.Bool("even-with-consumers"),
		EvenWithDeliveryLimit: c.Bool("even-with-delivery-limit"),
		EvenWithLoss:          c.Bool("even-with-loss"),
		AllowShorterTTL:       c.Bool("allow-shorter-ttl"),
		AllowRehash:           c.Bool("allow-rehash"),
		RestartTTL:            c.Bool("restart-ttl"),
		TrustTimestamps:       c.Bool("trust-timestamps"),
		Parallel:              c.Int("parallel"),
		Patience:              c.Duration("patience"),
		RescueDir:             c.String("rescue-dir"),
		Out:                   c.App.Writer,
		Width:                 terminalWidth(c.App.Writer),
		Verbose:               c.Bool("verbose"),
	}
	switch {
	case c.Args().Present(): // not quoted, as it may be a URL with a password
		return o, errors.New("migrate takes only flags; give the source as --from URL (see leveret migrate --help)")
	case o.Follow && !o.Apply:
		return o, errors.New("--follow needs --apply")
	case o.RestartTTL && o.TrustTimestamps:
		return o, errors.New("give --restart-ttl or --trust-timestamps, not both")
	case o.Parallel < 1 || o.Parallel > maxParallel:
		return o, fmt.Errorf("--parallel must be from 1 to %d", maxParallel)
	case o.Patience <= 0:
		return o, errors.New("--patience must be more than 0")
	case c.IsSet("vhost") && o.VHost == "", c.IsSet("queues") && c.String("queues") == "": // an unset variable must not choose everything
		return o, errors.New("--vhost and --queues need a value")
	}
	queues, err := regexp.Compile(c.String("queues"))
	if err != nil {
		return o, fmt.Errorf("--queues: %w", err)
	}
	o.Queues = queues
	return o, nil
}

func runMigrate(c *cli.Context) error {
	o, err := migrateOptions(c)
	if err != nil {
		return err
	}
	o.To, err = migrationTarget(c)
	if err != nil {
		return err
	}
	defer o.To.Close()
	o.FromTLS, err = sourceTLS(c)
	if err != nil {
		return err
	}
	o.From, err = migrationSource(c)
	if err != nil {
		return err
	}
	defer o.From.Close()
	ctx, stop := untilInterrupted(c)
	defer stop()
	err = migrate.Run(ctx, o)
	if errors.Is(err, migrate.ErrIncomplete) {
		return exitIncomplete
	}
	return err
}

// flagOrVariable is not left to the flag's EnvVars, as the help would then show a password.
func flagOrVariable(c *cli.Context, flag, variable string) string {
	if c.IsSet(flag) {
		return c.String(flag)
	}
	return os.Getenv(variable)
}

// migrationTarget chooses as leveret ctl does.
func migrationTarget(c *cli.Context) (*remote.Node, error) {
	in := inputs(c)
	_, hasDir := in.Flags["data-dir"]
	address := flagOrVariable(c, "url", "LEVERET_URL")
	switch {
	case hasDir && c.IsSet("url"):
		return nil, errors.New("give --url or --data-dir, not both")
	case c.IsSet("url") || address != "" && !hasDir:
		n, err := remote.At(address, flagOrVariable(c, "ca-file", "LEVERET_CA_FILE"), migrateTimeout)
		if err != nil {
			return nil, fmt.Errorf("the target: %w", err)
		}
		return n, nil
	}
	dir, err := config.DataDir(in)
	return remote.Local(dir, migrateTimeout), err
}

func migrationSource(c *cli.Context) (*remote.Node, error) {
	address := strings.TrimSpace(flagOrVariable(c, "from", "LEVERET_FROM_URL"))
	if address == "" {
		return nil, errors.New("migrate needs --from URL, the source's management address (see leveret migrate --help)")
	}
	if strings.HasPrefix(address, "amqp") {
		return nil, errors.New("--from takes the management address, such as http://USER@HOST:15672; --from-amqp takes that of AMQP")
	}
	caFile := "" // with a plain API, the file is only for AMQP
	if strings.HasPrefix(strings.ToLower(address), "https:") {
		caFile = c.String("from-ca-file")
	}
	n, err := remote.At(address, caFile, migrateTimeout)
	if err != nil {
		return nil, fmt.Errorf("--from: %w", err)
	}
	user := n.Login().Username()
	if user == "" {
		return nil, errors.New("--from needs an administrator's name, as in http://USER@HOST:15672")
	}
	if _, given := n.Login().Password(); given {
		return n, nil
	}
	password, err := sourcePassword(c, user, n.Where)
	if err != nil {
		return nil, err
	}
	return n.As(url.UserPassword(user, password)), nil
}

func sourcePassword(c *cli.Context, user, where string) (string, error) {
	if password, given := os.LookupEnv(fromPasswordVariable); given {
		return password, nil
	}
	stdin := int(os.Stdin.Fd())
	if !term.IsTerminal(stdin) {
		return "", fmt.Errorf("there is no password for %q; set %s", user, fromPasswordVariable)
	}
	_, _ = fmt.Fprintf(c.App.ErrWriter, "Password of %q at %s: ", user, where)
	typed, err := term.ReadPassword(stdin)
	_, _ = fmt.Fprintln(c.App.ErrWriter)
	return string(typed), err
}

func sourceTLS(c *cli.Context) (secure *tls.Config, err error) {
	secure = new(tls.Config)
	if file := c.String("from-ca-file"); file != "" {
		secure.RootCAs, err = remote.ReadRoots(file)
		if err != nil {
			return nil, fmt.Errorf("--from-ca-file: %w", err)
		}
	}
	cert := c.String("from-cert-file")
	key := c.String("from-key-file")
	if key == "" {
		key = cert
	} else if cert == "" {
		return nil, errors.New("--from-key-file needs --from-cert-file")
	}
	if cert != "" {
		pair, err := readKeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("--from-cert-file: %w", err)
		}
		secure.Certificates = []tls.Certificate{pair}
	}
	return secure, nil
}

func readKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	const maxBytes = 1 << 20
	cert, certErr := textfile.Read(certFile, maxBytes)
	key, keyErr := textfile.Read(keyFile, maxBytes)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

// terminalWidth is 0 for anything but a terminal.
func terminalWidth(out io.Writer) int {
	if f, isFile := out.(*os.File); isFile {
		if width, _, err := term.GetSize(int(f.Fd())); err == nil {
			return width
		}
	}
	return 0
}

package broker

import (
	"github.com/rs/zerolog"

	"github.com/leveret/leveret/persist"
)

func startControl(string, *persist.Store, zerolog.Logger) (stop func() error) { return nil }

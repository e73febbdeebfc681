package broker

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/textfile"
	"github.com/leveret/leveret/mgmt/export"
	"github.com/leveret/leveret/topology"
)

const (
	maxDefinitionsBytes = 1 << 30
	// importedHash is the global parameter in which RabbitMQ keeps the same fact.
	importedHash = "imported_definition_hash_value"
)

func (a *app) importDefinitions() error {
	c := a.config
	paths, err := definitionFiles(c.Definitions)
	if err != nil {
		return err
	}
	texts := make([][]byte, len(paths))
	sum := sha256.New()
	for i, path := range paths {
		texts[i], err = textfile.Read(path, maxDefinitionsBytes)
		if err != nil {
			return err
		}
		sum.Write(texts[i])
	}
	hash := hex.EncodeToString(sum.Sum(nil))
	if c.SkipUnchangedDefinitions && hash == a.topology.GlobalText(importedHash) {
		c.Log.Info().Str("file", c.Definitions).Msg("the definitions have not changed since they were imported")
		return nil
	}
	for i, path := range paths {
		report, err := export.Import(a.topology, texts[i], export.Options{PasswordAlgorithm: auth.Algorithm(c.PasswordAlgorithm)})
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		for _, notice := range report.Notices {
			c.Log.Warn().Str("file", path).Msg(notice)
		}
		c.Log.Info().Str("file", path).Int("changes", len(report.Changes)).Msg("imported definitions")
	}
	if len(a.topology.Users()) == 0 {
		c.Log.Warn().Msg("there is no user, as the definitions name none and the default is not made beside them: add one with leveret ctl add_user")
	}
	if c.SkipUnchangedDefinitions {
		return a.topology.DoAll("", topology.GlobalTextParameter(importedHash, hash))
	}
	// An older hash would have that older file skipped, though this one has replaced it.
	return a.topology.DoAll("", topology.ClearParameter{Name: importedHash})
}

// definitionFiles returns path, or if it is a folder its JSON files in order of name.
func definitionFiles(path string) (paths []string, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	for _, e := range entries {
		if name := e.Name(); strings.EqualFold(filepath.Ext(name), ".json") && name[0] != '.' {
			paths = append(paths, filepath.Join(path, name))
		}
	}
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s holds no .json file", path)
	}
	return paths, err
}

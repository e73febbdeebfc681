package main

import (
	"strings"
	"testing"
)

func TestDetachSaysWhatMayBeLostAndNeedsConsent(t *testing.T) {
	var out strings.Builder
	status := run([]string{"leveret", "detach", "--data-dir", t.TempDir()}, &out, &out)
	if text := out.String(); status != 1 || !strings.Contains(text, "are lost") || !strings.Contains(text, "--accept-data-loss") {
		t.Errorf("status %d and %q", status, text)
	}
}

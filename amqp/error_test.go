package amqp

import (
	"strings"
	"testing"
)

func TestCodes(t *testing.T) {
	for _, tc := range []struct {
		code   Code
		number uint16
		name   string
		hard   bool
	}{
		{ReplySuccess, 200, "REPLY_SUCCESS", false},
		{ContentTooLarge, 311, "CONTENT_TOO_LARGE", false},
		{NoRoute, 312, "NO_ROUTE", false},
		{NoConsumers, 313, "NO_CONSUMERS", false},
		{ConnectionForced, 320, "CONNECTION_FORCED", true},
		{InvalidPath, 402, "INVALID_PATH", true},
		{AccessRefused, 403, "ACCESS_REFUSED", false},
		{NotFound, 404, "NOT_FOUND", false},
		{ResourceLocked, 405, "RESOURCE_LOCKED", false},
		{PreconditionFailed, 406, "PRECONDITION_FAILED", false},
		{FrameError, 501, "FRAME_ERROR", true},
		{SyntaxError, 502, "SYNTAX_ERROR", true},
		{CommandInvalid, 503, "COMMAND_INVALID", true},
		{ChannelError, 504, "CHANNEL_ERROR", true},
		{UnexpectedFrame, 505, "UNEXPECTED_FRAME", true},
		{ResourceError, 506, "RESOURCE_ERROR", true},
		{NotAllowed, 530, "NOT_ALLOWED", true},
		{NotImplemented, 540, "NOT_IMPLEMENTED", true},
		{InternalError, 541, "INTERNAL_ERROR", true},
		{7, 7, "CODE_7", false},
	} {
		if c := tc.code; uint16(c) != tc.number || c.String() != tc.name || c.ClosesConnection() != tc.hard {
			t.Errorf("got %d %v hard=%t, want %d %s hard=%t", uint16(c), c, c.ClosesConnection(), tc.number, tc.name, tc.hard)
		}
	}
}

func TestErrorf(t *testing.T) {
	err := Errorf(NotFound, "no queue '%s'", "q")
	wantError(t, "Errorf", err, NotFound, "no queue 'q'")
	if got, want := err.Error(), "NOT_FOUND - no queue 'q'"; got != want {
		t.Errorf("Error() = %q, want %q", got, want)
	}
}

func TestReplyText(t *testing.T) {
	const prefix = "NOT_FOUND - "
	pad := func(total int) string { return strings.Repeat("a", total-len(prefix)) }
	for _, tc := range []struct{ rule, detail, want string }{
		{"255 bytes fit", pad(255), pad(255)},
		{"256 bytes are cut", pad(256), pad(252) + "..."},
		{"a rune is not split", pad(249) + "🐇🐇", pad(249) + "..."},
		{"a rune that fits is kept", pad(248) + "🐇🐇", pad(248) + "🐇..."},
		{"bytes that are not UTF-8 are replaced", "a\xffb", "a\uFFFDb"},
		{"a replacement counts towards the limit", pad(254) + "\xff", pad(252) + "..."},
	} {
		if got := (&Error{NotFound, tc.detail}).ReplyText(); got != prefix+tc.want {
			t.Errorf("%s: got %q, want %q", tc.rule, got, prefix+tc.want)
		}
	}
}

package amqp

import (
	"errors"
	"fmt"
	"strings"
)

// Code is a reply code, as carried by a close or a returned message.
type Code uint16

// The reply codes of AMQP 0-9-1, and NoRoute, which RabbitMQ keeps from 0-9.
const (
	ReplySuccess       Code = 200
	ContentTooLarge    Code = 311
	NoRoute            Code = 312
	NoConsumers        Code = 313
	ConnectionForced   Code = 320
	InvalidPath        Code = 402
	AccessRefused      Code = 403
	NotFound           Code = 404
	ResourceLocked     Code = 405
	PreconditionFailed Code = 406
	FrameError         Code = 501
	SyntaxError        Code = 502
	CommandInvalid     Code = 503
	ChannelError       Code = 504
	UnexpectedFrame    Code = 505
	ResourceError      Code = 506
	NotAllowed         Code = 530
	NotImplemented     Code = 540
	InternalError      Code = 541
)

var codeNames = map[Code]string{
	ReplySuccess:       "REPLY_SUCCESS",
	ContentTooLarge:    "CONTENT_TOO_LARGE",
	NoRoute:            "NO_ROUTE",
	NoConsumers:        "NO_CONSUMERS",
	ConnectionForced:   "CONNECTION_FORCED",
	InvalidPath:        "INVALID_PATH",
	AccessRefused:      "ACCESS_REFUSED",
	NotFound:           "NOT_FOUND",
	ResourceLocked:     "RESOURCE_LOCKED",
	PreconditionFailed: "PRECONDITION_FAILED",
	FrameError:         "FRAME_ERROR",
	SyntaxError:        "SYNTAX_ERROR",
	CommandInvalid:     "COMMAND_INVALID",
	ChannelError:       "CHANNEL_ERROR",
	UnexpectedFrame:    "UNEXPECTED_FRAME",
	ResourceError:      "RESOURCE_ERROR",
	NotAllowed:         "NOT_ALLOWED",
	NotImplemented:     "NOT_IMPLEMENTED",
	InternalError:      "INTERNAL_ERROR",
}

// String returns the name that starts a reply text, such as "NOT_FOUND".
func (c Code) String() string {
	if name, ok := codeNames[c]; ok {
		return name
	}
	return fmt.Sprintf("CODE_%d", uint16(c))
}

// ClosesConnection reports whether c is a hard error, which ends the whole
// connection rather than one channel.
func (c Code) ClosesConnection() bool {
	return c == ConnectionForced || c == InvalidPath || c >= FrameError
}

// Error is a failure that the peer is told about in a close method.
type Error struct {
	Code   Code
	Detail string
}

// Errorf returns an [*Error] whose detail is formatted as by [fmt.Sprintf].
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Detail: fmt.Sprintf(format, args...)}
}

// Error returns the name of the code and the detail: "NOT_FOUND - no queue 'q'".
func (e *Error) Error() string {
	return e.Code.String() + " - " + e.Detail
}

// ReplyText returns the error as the text of a close method: valid UTF-8 of at
// most 255 bytes, which ends in "..." if it had to be cut.
func (e *Error) ReplyText() string {
	const ellipsis = "..."
	// The detail may quote a name from basic.publish, which can be any bytes,
	// and some clients fail on a reply text that they cannot decode.
	text := strings.ToValidUTF8(e.Error(), "\uFFFD")
	if len(text) <= MaxShortString {
		return text
	}
	return truncate(text, MaxShortString-len(ellipsis)) + ellipsis
}

// Reason returns an error's text, without the name of its reply code if it has one.
func Reason(err error) string {
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded.Detail
	}
	return err.Error()
}

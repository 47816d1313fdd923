package headclient

import (
	"encoding/json"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/wire"
)

// Invalid returns a head's refusal of a request. The mistakes of a pipeline travel with it, for [Mistakes].
func Invalid(err error) error {
	refusal := status.New(codes.InvalidArgument, wire.Text(err.Error()))
	if mistakes := pipefile.Mistakes(err); len(mistakes) > 0 {
		text, _ := json.Marshal(mistakes)                        // cannot fail for plain fields
		refusal, _ = refusal.WithDetails(wrapperspb.Bytes(text)) // fails only for the code OK
	}
	return refusal.Err()
}

// Mistakes returns the mistakes of a pipeline in an error, whether this process or a head has found them.
func Mistakes(err error) []*pipefile.Error {
	mistakes := pipefile.Mistakes(err)
	for _, detail := range status.Convert(err).Details() {
		if text, ok := detail.(*wrapperspb.BytesValue); ok {
			_ = json.Unmarshal(text.Value, &mistakes) // the message has them too
		}
	}
	return mistakes
}

package upload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdkretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/retry"
)

// Client acts as the user, never as a node.
type Client struct{ config aws.Config }

// Connect uses the usual AWS credential chain. Each argument may be empty.
func Connect(ctx context.Context, profile, region, endpoint string) (*Client, error) {
	loaded, err := config.LoadDefaultConfig(ctx, config.WithSharedConfigProfile(profile), config.WithRegion(region),
		config.WithLogger(logging.NewStandardLogger(io.Discard)))
	if err != nil {
		return nil, fmt.Errorf("cannot load the AWS configuration: %w; check --profile and ~/.aws/config", err)
	}
	if loaded.Region == "" {
		return nil, errors.New("no AWS region is set; pass --region, or set AWS_REGION or the profile's region")
	}
	if _, err := loaded.Credentials.Retrieve(ctx); err != nil {
		return nil, fmt.Errorf(`no AWS credentials (%w); pass --profile, run "aws sso login", or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY`, err)
	}
	if endpoint != "" {
		// The sources hold per-service endpoints, FIPS and dual-stack, which would beat or forbid it.
		loaded.BaseEndpoint, loaded.ConfigSources = &endpoint, nil
	}
	// send retries, because it must know whether an answer was ever lost.
	loaded.Retryer, loaded.RetryMaxAttempts = func() aws.Retryer { return aws.NopRetryer{} }, 0
	return &Client{loaded}, nil
}

var errInterrupted = errors.New("interrupted")

// send makes an API call. An attempt in flight outlasts ctx: a write that was
// abandoned could land after the delete that is meant to undo it.
func send(ctx context.Context, action, name string, attempt func(context.Context) error) error {
	const maxFailures, maxThrottles = 5, 30
	failure := &callError{action: action, name: name}
	backoff := retry.Backoff{Next: 200 * time.Millisecond, Max: 4 * time.Second}
	for tries := 1; ; tries++ {
		bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
		failure.err = attempt(bounded)
		cancel()
		if failure.err == nil {
			return nil
		}
		status := 0
		if response, ok := errors.AsType[*smithyhttp.ResponseError](failure.err); ok && response.Response != nil && response.Response.Response != nil {
			status = response.HTTPStatusCode()
		}
		refused := status >= 400 && status < 500
		failure.uncertain = failure.uncertain || !refused && !neverSent(failure.err)
		_, throttled := sdkretry.DefaultThrottleErrorCodes[failure.code()]
		if throttled = throttled || failure.code() == "TooManyUpdates"; throttled && tries >= maxThrottles || !throttled && (refused || tries >= maxFailures) {
			return failure
		}
		if !backoff.Wait(ctx) {
			failure.err = errInterrupted
			return failure
		}
	}
}

func neverSent(err error) bool {
	dial, ok := errors.AsType[*net.OpError](err)
	return ok && (dial.Op == "dial" || dial.Op == "proxyconnect")
}

// callError is a failed API call.
type callError struct {
	action, name string
	err          error
	uncertain    bool // some attempt may have taken effect
}

func (e *callError) code() string {
	if api, ok := errors.AsType[smithy.APIError](e.err); ok {
		return api.ErrorCode()
	}
	return ""
}

func (e *callError) is(codes ...string) bool { return slices.Contains(codes, e.code()) }
func (e *callError) exists() bool            { return e.is("ResourceExistsException", "ParameterAlreadyExists") }
func (e *callError) missing() bool           { return e.is("ResourceNotFoundException", "ParameterNotFound") }

// encodedValue is gzip in base64, which a validation error may quote.
var encodedValue = regexp.MustCompile(`H4sI[A-Za-z0-9+/=]*|[A-Za-z0-9+/=]{100,}`)

func (e *callError) Error() string {
	cause, fix := e.err.Error(), "check the network, the region and any proxy or endpoint"
	if api, ok := errors.AsType[smithy.APIError](e.err); ok {
		cause, fix = api.ErrorCode()+": "+strings.TrimSuffix(api.ErrorMessage(), "."), "correct that, then try again"
	} else if failed, ok := errors.AsType[*smithyhttp.RequestSendError](e.err); ok {
		cause = failed.Err.Error()
	}
	switch {
	case e.err == errInterrupted:
		return e.err.Error()
	case e.is("UnrecognizedClientException", "InvalidSignatureException", "ExpiredTokenException"):
		fix = "renew your AWS credentials, or pass another --profile"
	case e.is("InvalidKeyId", "EncryptionFailure"), strings.Contains(cause, "KMS"), strings.Contains(cause, " kms:"):
		fix = "check that the KMS key is enabled in this region, and that you may encrypt and decrypt with it"
	case e.is("AccessDeniedException"):
		fix = "use credentials that are allowed " + e.action + ", and tagging if you passed --tag"
	case strings.Contains(cause, "deletion"):
		fix = "run aws secretsmanager restore-secret and pass --overwrite, or pass another --name"
	}
	return fault.Printable(fmt.Sprintf("%s on %s failed: %s. Fix: %s.", e.action, e.name, encodedValue.ReplaceAllString(cause, "[redacted]"), fix))
}

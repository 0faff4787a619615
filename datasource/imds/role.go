package imds

import (
	"bytes"
	"context"
	"io"
	"path"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	sdk "github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"bootseed/internal/datasource/fault"
)

// roleLifetime lets one burst of chunk reads share credentials, yet lets a
// waiting boot notice a replaced instance profile.
const roleLifetime = 5 * time.Second

type roleCache struct {
	mu          sync.Mutex
	name        string
	credentials aws.Credentials
	fetched     time.Time
}

// Role returns the instance role's name and credentials.
func (c *Client) Role(ctx context.Context) (string, aws.Credentials, error) {
	c.role.mu.Lock()
	defer c.role.mu.Unlock()
	if time.Since(c.role.fetched) < roleLifetime {
		return c.role.name, c.role.credentials, nil
	}
	reader := &roleReader{client: c}
	credentials, err := ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = reader }).Retrieve(ctx)
	switch {
	case reader.err != nil:
		return "", aws.Credentials{}, reader.err
	case reader.role == "":
		return "", aws.Credentials{}, fault.New(fault.NoInstanceRole, "IMDS lists no IAM role for this instance",
			"attach an instance profile (in CAPA, the AWSMachine's iamInstanceProfile), then reboot")
	case err != nil || !credentials.HasKeys():
		return "", aws.Credentials{}, fault.New(fault.NoInstanceRole, "IMDS has no usable credentials for role "+reader.role,
			"check that the role exists and that its trust policy allows ec2.amazonaws.com, then reboot")
	}
	c.role.name, c.role.credentials, c.role.fetched = reader.role, credentials, time.Now()
	return reader.role, credentials, nil
}

// roleReader feeds ec2rolecreds, and notes what that hides: the role's name,
// and whether it was IMDS that failed.
type roleReader struct {
	client *Client
	role   string
	err    error
}

func (r *roleReader) GetMetadata(ctx context.Context, in *sdk.GetMetadataInput, _ ...func(*sdk.Options)) (*sdk.GetMetadataOutput, error) {
	if _, name := path.Split(in.Path); name != "" {
		r.role = name
	}
	var body []byte
	if body, _, r.err = r.client.Get(ctx, "meta-data"+in.Path); r.err != nil {
		return nil, r.err
	}
	return &sdk.GetMetadataOutput{Content: io.NopCloser(bytes.NewReader(body))}, nil
}

// Package store calls Secrets Manager, SSM and EC2 as the instance role, using
// only the actions that CAPA's node role has. It classifies errors and leaves
// retrying to its caller.
package store

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"bootseed/internal/datasource/config"
	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/secret"
	"bootseed/internal/datasource/userdata"
)

// callTimeout leaves room for a second try within the local stage's 10 s.
const callTimeout = 6 * time.Second

// RoleSource returns the instance role's name and credentials.
type RoleSource func(context.Context) (string, aws.Credentials, error)

// Client is safe for concurrent use.
type Client struct {
	settings config.AWS
	role     RoleSource
	http     *httpClient

	// SDK clients are kept because they learn the clock's offset from AWS.
	secretsManager func() *secretsmanager.Client
	ssm            func() *ssm.Client
}

// New makes no call and reads no file.
func New(settings config.AWS, role RoleSource) *Client {
	return Over(sync.OnceValue(func() http.RoundTripper { return newTransport(settings) }), settings, role)
}

// Over is New with another way to send requests.
func Over(transport func() http.RoundTripper, settings config.AWS, role RoleSource) *Client {
	c := &Client{settings: settings, role: role, http: &httpClient{transport, proxyFunc(settings)}}
	fips, dualStack := aws.FIPSEndpointStateUnset, aws.DualStackEndpointStateUnset
	if settings.FIPS {
		fips = aws.FIPSEndpointStateEnabled
	}
	if settings.DualStack {
		dualStack = aws.DualStackEndpointStateEnabled
	}
	c.secretsManager = sync.OnceValue(func() *secretsmanager.Client {
		return secretsmanager.New(secretsmanager.Options{HTTPClient: c.http, Retryer: aws.NopRetryer{},
			EndpointOptions: secretsmanager.EndpointResolverOptions{UseFIPSEndpoint: fips, UseDualStackEndpoint: dualStack}})
	})
	c.ssm = sync.OnceValue(func() *ssm.Client {
		return ssm.New(ssm.Options{HTTPClient: c.http, Retryer: aws.NopRetryer{},
			EndpointOptions: ssm.EndpointResolverOptions{UseFIPSEndpoint: fips, UseDualStackEndpoint: dualStack}})
	})
	return c
}

// WarmUp does the slow part of a first call that needs no network.
func (c *Client) WarmUp() {
	c.http.transport()
	c.secretsManager()
	c.ssm()
}

// FetchCredentials gets the role's credentials ahead of a call, which reports any failure.
func (c *Client) FetchCredentials(ctx context.Context) { _, _, _ = c.role(ctx) }

// Get reads one secret's or parameter's value.
func (c *Client) Get(ctx context.Context, ref userdata.Ref) (secret.Bytes, error) {
	value, _, err := c.get(ctx, ref)
	return value, err
}

// Route is where a request went.
type Route struct {
	Host string // with its proxy, if any; empty until the request is on its way
	TLS  bool
}

// Probe is Get for one who wants the way there, and not the value.
func (c *Client) Probe(ctx context.Context, ref userdata.Ref) (Route, error) {
	_, route, err := c.get(ctx, ref)
	return route, err
}

func (c *Client) get(ctx context.Context, ref userdata.Ref) (secret.Bytes, Route, error) {
	var value []byte
	call := c.callFor(ref, "GetSecretValue", "GetParameter")
	err := c.do(ctx, call, func(ctx context.Context) error {
		if ref.Store == userdata.SSM {
			out, err := c.ssm().GetParameter(ctx, &ssm.GetParameterInput{Name: &ref.Name, WithDecryption: aws.Bool(true)}, call.ssmOptions)
			if err != nil || out.Parameter == nil {
				return cmp.Or(err, errNoValue)
			}
			value = []byte(aws.ToString(out.Parameter.Value))
			return nil
		}
		out, err := c.secretsManager().GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &ref.Name}, call.secretsManagerOptions)
		if err != nil || out.SecretBinary == nil && out.SecretString == nil {
			return cmp.Or(err, errNoValue)
		}
		value = append(out.SecretBinary, aws.ToString(out.SecretString)...)
		return nil
	})
	return secret.New(value), call.Route, err
}

// Delete removes one secret or parameter for good. One that is already gone
// counts as deleted: CAPA's controller deletes them too.
func (c *Client) Delete(ctx context.Context, ref userdata.Ref) error {
	call := c.callFor(ref, "DeleteSecret", "DeleteParameter")
	err := c.do(ctx, call, func(ctx context.Context) (err error) {
		if ref.Store == userdata.SSM {
			_, err = c.ssm().DeleteParameter(ctx, &ssm.DeleteParameterInput{Name: &ref.Name}, call.ssmOptions)
		} else {
			in := &secretsmanager.DeleteSecretInput{SecretId: &ref.Name, ForceDeleteWithoutRecovery: aws.Bool(true)}
			_, err = c.secretsManager().DeleteSecret(ctx, in, call.secretsManagerOptions)
		}
		return err
	})
	if err != nil && fault.From(err).Code == fault.SecretNotFound {
		return nil
	} else if err != nil && fault.From(err).Code == fault.AccessDenied {
		// The node is running, so the usual advice to reboot would do harm.
		return fault.New(fault.AccessDenied, fault.From(err).Message,
			"allow "+call.action+" on that resource to role "+call.role+", or delete it yourself")
	}
	return err
}

// call is one API request, with all that a fault must name.
type call struct {
	action, resource string
	region, endpoint string // endpoint is empty unless explicit
	role             string
	credentials      aws.Credentials
	Route
}

func (c *Client) callFor(ref userdata.Ref, secretsManagerAction, ssmAction string) *call {
	action, endpoint := secretsManagerAction, c.settings.SecretsManagerEndpoint
	if ref.Store == userdata.SSM {
		action, endpoint = ssmAction, c.settings.SSMEndpoint
	}
	return &call{
		action:   string(ref.Store) + ":" + action,
		resource: ref.Name,
		region:   ref.Region,
		endpoint: cmp.Or(endpoint, c.settings.Endpoint, ref.Endpoint),
	}
}

func (c *Client) do(ctx context.Context, call *call, send func(context.Context) error) (err error) {
	if call.role, call.credentials, err = c.role(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, callKey{}, call), callTimeout)
	defer cancel()
	if err := send(ctx); err != nil {
		cause := call.classify(err)
		if cause.Code != fault.Throttled && cause.Code != fault.SecretNotFound {
			c.http.forget()
		}
		return cause
	}
	return nil
}

// Retrieve implements aws.CredentialsProvider.
func (c *call) Retrieve(context.Context) (aws.Credentials, error) { return c.credentials, nil }

// The SDK refuses an explicit endpoint together with FIPS or dual-stack, so
// the next two drop those: the explicit one is the only one tried.

func (c *call) secretsManagerOptions(o *secretsmanager.Options) {
	o.Region, o.Credentials = c.region, c
	if c.endpoint != "" {
		o.BaseEndpoint, o.EndpointOptions = &c.endpoint, secretsmanager.EndpointResolverOptions{}
	}
}

func (c *call) ssmOptions(o *ssm.Options) {
	o.Region, o.Credentials = c.region, c
	if c.endpoint != "" {
		o.BaseEndpoint, o.EndpointOptions = &c.endpoint, ssm.EndpointResolverOptions{}
	}
}

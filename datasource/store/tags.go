package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"net/http"
	"net/url"
	"strings"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// TagKeys lists an instance's tag keys with ec2:DescribeTags. The request is
// made by hand and signed by the SDK, because the SDK's EC2 package is larger
// than all other dependencies together.
func (c *Client) TagKeys(ctx context.Context, region, instanceID string) (keys []string, err error) {
	call := &call{
		action: "ec2:DescribeTags", resource: instanceID, region: region,
		endpoint: cmp.Or(c.settings.EC2Endpoint, c.settings.Endpoint),
	}
	err = c.do(ctx, call, func(ctx context.Context) error {
		request, err := c.describeTagsRequest(ctx, call)
		if err != nil {
			return err
		}
		response, err := c.http.Do(request)
		if err != nil {
			return err
		}
		var answer struct {
			Keys    []string `xml:"tagSet>item>key"`
			Code    string   `xml:"Errors>Error>Code"`
			Message string   `xml:"Errors>Error>Message"`
		}
		err = xml.NewDecoder(response.Body).Decode(&answer)
		if response.StatusCode != http.StatusOK {
			return &smithyhttp.ResponseError{
				Response: &smithyhttp.Response{Response: response},
				Err:      &smithy.GenericAPIError{Code: answer.Code, Message: answer.Message},
			}
		}
		keys = answer.Keys
		return err
	})
	return keys, err
}

func (c *Client) describeTagsRequest(ctx context.Context, call *call) (*http.Request, error) {
	endpoint := call.endpoint
	if endpoint == "" {
		// EC2's host names follow SSM's, so its resolver knows each partition's suffix.
		resolved, err := ssm.NewDefaultEndpointResolverV2().ResolveEndpoint(ctx, ssm.EndpointParameters{
			Region: &call.region, UseFIPS: &c.settings.FIPS, UseDualStack: &c.settings.DualStack,
		})
		if err != nil {
			return nil, err
		}
		endpoint = "https://ec2" + strings.TrimPrefix(resolved.URI.Host, "ssm")
	}
	// One page is enough: an instance has some 50 tags at most.
	form := url.Values{
		"Action": {"DescribeTags"}, "Version": {"2016-11-15"}, "MaxResults": {"1000"},
		"Filter.1.Name": {"resource-id"}, "Filter.1.Value.1": {call.resource},
	}.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(endpoint, "/")+"/", strings.NewReader(form))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	sum := sha256.Sum256([]byte(form))
	return request, v4.NewSigner().SignHTTP(ctx, call.credentials, request, hex.EncodeToString(sum[:]), "ec2", call.region, time.Now())
}

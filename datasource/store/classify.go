package store

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"bootseed/internal/datasource/dial"
	"bootseed/internal/datasource/fault"
)

// No text from a response reaches a fault, except for a well-formed error code
// and the fixed phrases below. A broken proxy could echo a payload in the rest.
var (
	errorCodeShape = regexp.MustCompile(`^[A-Z][A-Za-z.]{2,63}$`)
	denialReason   = regexp.MustCompile(`(with an explicit deny in an?|because no) ` +
		`(identity-based policy|resource-based policy|service control policy|resource control policy|` +
		`VPC endpoint policy|permissions boundary|session policy)( allows)?`)
	// The name of a secret or role can hold "kms" too, so only these count.
	aboutKMS  = regexp.MustCompile(`kms:[A-Z]|\bKMS\b|AWSKMS`)
	aboutTime = regexp.MustCompile(`(?i)signature (expired|not yet current)`)

	errNoValue = errors.New("no value in the response")
)

func (c *call) classify(err error) *fault.Fault {
	_, broke := errors.AsType[*transportError](err)
	switch {
	case errors.Is(err, errResponseTooLarge):
		return fault.New(fault.PayloadTooLarge, fmt.Sprintf("%s answered %s with more than %d MiB", c.Host, c, maxResponseBytes>>20),
			"gzip the payload or split it into chunks")
	case broke || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled):
		return c.classifyTransport(err)
	case c.Host == "":
		return fault.New(fault.EndpointUnreachable, fmt.Sprintf("region %s has no endpoint for %s", c.region, c),
			"check the region, and the fips and dual_stack settings")
	}
	status, code, message := http.StatusOK, "", ""
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		status = response.HTTPStatusCode()
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok && errorCodeShape.MatchString(api.ErrorCode()) {
		code, message = api.ErrorCode(), api.ErrorMessage()
	}
	return c.classifyAnswer(status, code, message)
}

func (c *call) String() string { return c.action + " on " + c.resource }

func (c *call) classifyAnswer(status int, code, message string) *fault.Fault {
	is := func(codes ...string) bool { return slices.Contains(codes, code) }
	denied := is("AccessDeniedException", "AccessDenied", "UnauthorizedOperation")
	answer := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", status, code))
	switch {
	case is("ResourceNotFoundException", "ParameterNotFound", "ParameterVersionNotFound"):
		return fault.New(fault.SecretNotFound, fmt.Sprintf("%s does not exist in %s (%s)", c.resource, c.region, c.action),
			"create it and reboot; if CAPA has already deleted it, replace the machine")
	case is("InvalidRequestException") && strings.Contains(strings.ToLower(message), "delet"):
		return fault.New(fault.SecretNotFound, fmt.Sprintf("%s is scheduled for deletion in %s (%s)", c.resource, c.region, c.action),
			"run aws secretsmanager restore-secret and reboot; if CAPA has deleted it, replace the machine")
	case is("DecryptionFailure", "InvalidKeyId"), denied && aboutKMS.MatchString(message):
		return fault.New(fault.KMSDenied, fmt.Sprintf("role %s cannot use the KMS key of %s (%s)", c.role, c.resource, answer),
			"check that the key is enabled, allow kms:Decrypt on it to role "+c.role+", then reboot")
	case is("RequestTimeTooSkewed", "RequestExpired"), aboutTime.MatchString(message):
		return clockSkew(c.Host + " rejected the time on the request's signature")
	case denied:
		if reason := denialReason.FindString(message); reason != "" {
			answer += ", " + strings.Replace(reason, " allows", " allows it", 1)
		}
		return fault.New(fault.AccessDenied, fmt.Sprintf("role %s is not allowed %s in %s (%s)", c.role, c, c.region, answer),
			fmt.Sprintf("allow %s on that resource to role %s, then reboot", c.action, c.role))
	case is("UnrecognizedClientException", "InvalidClientTokenId", "InvalidSignatureException", "ExpiredTokenException", "ExpiredToken", "AuthFailure"):
		return fault.New(fault.AccessDenied, fmt.Sprintf("%s rejected the credentials of role %s for %s (%s)", c.Host, c.role, c, answer),
			"check that the role still exists and that region "+c.region+" is enabled for the account, then reboot")
	case is("ThrottlingException", "Throttling", "TooManyRequestsException", "RequestLimitExceeded"), status == http.StatusTooManyRequests:
		return fault.New(fault.Throttled, fmt.Sprintf("%s throttled %s (%s)", c.Host, c, answer),
			"launch fewer nodes at once or raise the request quota for "+c.action+", then reboot")
	case status == http.StatusOK:
		answer = "a response that cannot be read"
	}
	return fault.New(fault.StoreError, fmt.Sprintf("%s answered %s with %s", c.Host, c, answer),
		"check the AWS Health Dashboard for "+c.region+" and any proxy or endpoint setting, then reboot")
}

func (c *call) classifyTransport(err error) *fault.Fault {
	host := c.Host
	if host == "" {
		host = "the endpoint in " + c.region
	}
	if lookup, ok := errors.AsType[*dial.LookupError](err); ok {
		return fault.New(fault.DNSFailed, lookup.Error(),
			"turn on DNS support in the VPC, or set dns_servers in /etc/bootseed/config.yaml, then reboot")
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return clockSkew(fmt.Sprintf("the certificate of %s is valid only from %s to %s", host,
			invalid.Cert.NotBefore.UTC().Format(time.RFC3339), invalid.Cert.NotAfter.UTC().Format(time.RFC3339)))
	}
	if problem := tlsProblem(err); problem != "" {
		return fault.New(fault.TLSFailed, fmt.Sprintf("TLS to %s failed: %s", host, problem),
			"install ca-certificates in the image, or set ca_bundle in /etc/bootseed/config.yaml if a proxy inspects TLS, and check the endpoint")
	}
	return fault.New(fault.EndpointUnreachable, fmt.Sprintf("cannot reach %s for %s: %s", host, c, dial.Describe(err)),
		"give the subnet a NAT gateway, VPC endpoint or proxy for that host, allow it in security groups and ACLs, then reboot")
}

func tlsProblem(err error) string {
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return "its certificate is for another name"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "its certificate is not signed by a trusted authority"
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "it does not speak TLS"
	}
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return "it refused the handshake"
	}
	return ""
}

func clockSkew(symptom string) *fault.Fault {
	return fault.New(fault.ClockSkew, fmt.Sprintf("%s, and this machine's clock says %s", symptom, time.Now().UTC().Format("2006-01-02T15:04Z")),
		"if that time is wrong, keep the hardware clock in UTC (timedatectl set-local-rtc 0) and reboot; if it is right, check the proxy or endpoint")
}

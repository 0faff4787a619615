package fakeaws

import (
	"cmp"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"regexp"
	"strings"
	"unicode/utf8"
)

var credentialScope = regexp.MustCompile(`Credential=([^/]+)/\d+/([^/]+)/([^/]+)/aws4_request`)

type apiInput struct {
	SecretID, Name, ResourceID                            string
	WithDecryption, ForceDeleteWithoutRecovery, Overwrite bool

	SecretBinary                 []byte
	Value, Type, KeyID, KMSKeyID string
	Tags                         []struct{ Key, Value string }
	ParameterFilters             []struct{ Values [1]string }
}

// ServeAPI answers for Secrets Manager, SSM and EC2. It checks whose
// credentials signed a request and for which region, but not the signature.
func (c *Cloud) ServeAPI(w http.ResponseWriter, r *http.Request) {
	scope := credentialScope.FindStringSubmatch(r.Header.Get("Authorization"))
	if scope == nil || scope[1] != AccessKeyID || r.Header.Get("X-Amz-Security-Token") != SessionToken {
		APIError(http.StatusBadRequest, "UnrecognizedClientException", "The security token is invalid")(w, r)
		return
	}
	call := Call{Service: scope[3], Region: scope[2], Host: r.Host}
	var in apiInput
	if call.Service == EC2 {
		call.Action, call.Name = r.FormValue("Action"), r.FormValue("Filter.1.Value.1")
	} else {
		if body, err := io.ReadAll(r.Body); err != nil || json.Unmarshal(body, &in) != nil {
			APIError(http.StatusBadRequest, "SerializationException", "")(w, r)
			return
		}
		_, call.Action, _ = strings.Cut(r.Header.Get("X-Amz-Target"), ".")
		call.Name = cmp.Or(in.SecretID, in.Name, in.ResourceID)
		for _, filter := range in.ParameterFilters {
			call.Name = filter.Values[0]
		}
	}
	c.answer(w, r, call, func(w http.ResponseWriter, r *http.Request) {
		var respond http.HandlerFunc
		c.locked(func() { respond = c.perform(call, in) })
		respond(w, r)
	})
}

func (c *Cloud) perform(call Call, in apiInput) http.HandlerFunc {
	if !c.policy(call) {
		code := "AccessDeniedException"
		if call.Service == EC2 {
			code = "UnauthorizedOperation"
		}
		return APIError(http.StatusBadRequest, code, fmt.Sprintf(
			"User: arn:aws:sts::123456789012:assumed-role/%s/%s is not authorized to perform: %s:%s on resource: %s because no identity-based policy allows the %[3]s:%[4]s action",
			c.instance.Role, c.instance.ID, call.Service, call.Action, call.Name))
	}
	if respond := c.administer(call, in); respond != nil {
		return respond
	}
	key := secretKey{call.Service, call.Name}
	value, exists := c.secrets[key]
	exists = exists && (call.Region == c.instance.Region || strings.Contains(call.Name, ":"+call.Region+":"))
	switch {
	case call.Action == "DescribeTags":
		var items strings.Builder
		for _, tag := range c.instance.TagKeys {
			fmt.Fprintf(&items, "<item><resourceId>%s</resourceId><key>%s</key><value/></item>", c.instance.ID, html.EscapeString(tag))
		}
		return Respond(http.StatusOK, "<DescribeTagsResponse><tagSet>"+items.String()+"</tagSet></DescribeTagsResponse>")
	case call.Action == "DeleteSecret" && !in.ForceDeleteWithoutRecovery:
		return Respond(http.StatusOK, "{}") // it stays recoverable, so it is not gone
	case call.IsDelete() && (exists || call.Service == SecretsManager):
		if exists {
			delete(c.secrets, key)
		}
		return Respond(http.StatusOK, "{}")
	case !exists && call.Service == SSM:
		return APIError(http.StatusBadRequest, "ParameterNotFound", "")
	case !exists:
		return APIError(http.StatusBadRequest, "ResourceNotFoundException", "No such secret")
	case call.Service == SSM && !in.WithDecryption:
		return Value(call, []byte("Y2lwaGVydGV4dA=="))
	}
	return Value(call, value)
}

// Value answers a read with value.
func Value(call Call, value []byte) http.HandlerFunc {
	switch {
	case call.Service == SSM:
		return Respond(http.StatusOK, toJSON(map[string]any{"Parameter": map[string]string{"Name": call.Name, "ARN": call.arn(), "Value": string(value)}}))
	case utf8.Valid(value):
		return Respond(http.StatusOK, toJSON(map[string]string{"Name": call.Name, "SecretString": string(value)}))
	}
	return Respond(http.StatusOK, toJSON(map[string]any{"Name": call.Name, "SecretBinary": value}))
}

// APIError answers with an AWS error, in the protocol of the request.
func APIError(status int, code, message string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body := toJSON(map[string]string{"__type": code, "message": message})
		if r.Header.Get("X-Amz-Target") == "" {
			body = fmt.Sprintf("<Response><Errors><Error><Code>%s</Code><Message>%s</Message></Error></Errors></Response>", code, html.EscapeString(message))
		}
		Respond(status, body)(w, r)
	}
}

// Respond answers with a status and body.
func Respond(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// Drop closes the connection without an answer.
func Drop(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// Stall says nothing until the client gives up.
func Stall(w http.ResponseWriter, r *http.Request) {
	<-r.Context().Done()
	Drop(w, r)
}

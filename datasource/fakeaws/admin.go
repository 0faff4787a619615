package fakeaws

import (
	"cmp"
	"maps"
	"net/http"
)

// Attributes are what a secret has besides its value.
type Attributes struct {
	KMSKey string
	Tags   map[string]string
}

// Attributes returns those that the API has given a secret.
func (c *Cloud) Attributes(service, name string) (a Attributes) {
	c.locked(func() { a = c.attributes[secretKey{service, name}] })
	return a
}

// IsWrite reports whether the call stores a value.
func (c Call) IsWrite() bool {
	return c.Action == "CreateSecret" || c.Action == "UpdateSecret" || c.Action == "PutParameter"
}

// administer answers the calls that "bootseed put" makes and a node never
// does. It returns nil for any other.
func (c *Cloud) administer(call Call, in apiInput) http.HandlerFunc {
	key := secretKey{call.Service, call.Name}
	_, exists := c.secrets[key]
	attributes := c.attributes[key]
	switch call.Action {
	case "CreateSecret", "UpdateSecret":
		if exists && call.Action == "CreateSecret" {
			return APIError(http.StatusBadRequest, "ResourceExistsException", "The secret already exists.")
		} else if len(in.SecretBinary) > 65536 {
			return APIError(http.StatusBadRequest, "ValidationException", "The value is too long.")
		}
		c.secrets[key], attributes.KMSKey = in.SecretBinary, cmp.Or(in.KMSKeyID, attributes.KMSKey)
	case "PutParameter":
		if exists && !in.Overwrite {
			return APIError(http.StatusBadRequest, "ParameterAlreadyExists", "The parameter already exists.")
		} else if len(in.Value) > 4096 || in.Type != "SecureString" || in.Overwrite && in.Tags != nil {
			return APIError(http.StatusBadRequest, "ValidationException", "The value, type or tags are not allowed.")
		}
		c.secrets[key], attributes.KMSKey = []byte(in.Value), cmp.Or(in.KeyID, "alias/aws/ssm")
	case "TagResource", "AddTagsToResource", "DescribeSecret":
	case "DescribeParameters":
		return Respond(http.StatusOK, toJSON(map[string]any{"Parameters": []map[string]string{{"KeyId": attributes.KMSKey}}}))
	default:
		return nil
	}
	tags := map[string]string{}
	maps.Copy(tags, attributes.Tags)
	for _, tag := range in.Tags {
		tags[tag.Key] = tag.Value
	}
	c.attributes[key] = Attributes{attributes.KMSKey, tags}
	return Respond(http.StatusOK, toJSON(map[string]string{"ARN": call.arn(), "KmsKeyId": attributes.KMSKey}))
}

func (c Call) arn() string {
	if c.Service == SSM {
		return "arn:aws:ssm:" + c.Region + ":123456789012:parameter" + c.Name
	}
	return "arn:aws:secretsmanager:" + c.Region + ":123456789012:secret:" + c.Name + "-AbCdEf"
}

package upload

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"bootseed/internal/datasource/userdata"
)

type statement struct {
	Effect    string
	Action    []string
	Resource  string
	Condition map[string]map[string]string `json:",omitempty"`
}

// Policy returns the least IAM policy with which a node can boot from the upload.
func (u *Result) Policy(ctx context.Context, requiresTags bool) []byte {
	part := u.Part
	resource, err := arn.Parse(u.vault.sampleARN(ctx, part.Refs()[0].Name))
	if err != nil {
		resource = arn.ARN{Partition: "*", Service: string(part.Store), Region: part.Region, AccountID: "*"}
	}
	actions := []string{"secretsmanager:GetSecretValue", "secretsmanager:DeleteSecret"}
	switch {
	case part.Store == userdata.SSM:
		actions, resource.Resource = []string{"ssm:GetParameter", "ssm:DeleteParameter"}, "parameter"+part.Name
		if part.Chunks > 0 {
			resource.Resource += "/*"
		}
	case part.Chunks > 0:
		resource.Resource = "secret:" + part.Name + "-*"
	case err != nil:
		resource.Resource = "secret:" + part.Name + "-??????" // the suffix that Secrets Manager adds
	}
	if !part.Delete {
		actions = actions[:1]
	}
	statements := []statement{{Effect: "Allow", Action: actions, Resource: resource.String()}}
	if u.kmsKey != "" && !strings.Contains(u.kmsKey, "alias/aws/") {
		statements = append(statements, decryptStatement(u.kmsKey, resource))
	}
	if requiresTags {
		// This action takes no narrower resource.
		statements = append(statements, statement{Effect: "Allow", Action: []string{"ec2:DescribeTags"}, Resource: "*"})
	}
	text, _ := json.MarshalIndent(struct { // strings always encode
		Version   string
		Statement []statement
	}{"2012-10-17", statements}, "", "  ")
	return append(text, '\n')
}

// decryptStatement takes a key's ID, alias, or the ARN of either.
func decryptStatement(keyName string, secret arn.ARN) statement {
	key, err := arn.Parse(keyName)
	if err != nil {
		key = secret
		if key.Service, key.Resource = "kms", keyName; !strings.HasPrefix(keyName, "alias/") {
			key.Resource = "key/" + keyName
		}
	}
	// The suffix is the same in every partition.
	condition := map[string]map[string]string{"StringEquals": {"kms:ViaService": secret.Service + "." + secret.Region + ".amazonaws.com"}}
	if strings.HasPrefix(key.Resource, "alias/") {
		// An alias's ARN grants nothing on the key behind it.
		condition["ForAnyValue:StringEquals"] = map[string]string{"kms:ResourceAliases": key.Resource}
		key.Resource = "key/*"
	}
	return statement{Effect: "Allow", Action: []string{"kms:Decrypt"}, Resource: key.String(), Condition: condition}
}

package upload

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	secretstypes "github.com/aws/aws-sdk-go-v2/service/secretsmanager/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	ssmtypes "github.com/aws/aws-sdk-go-v2/service/ssm/types"

	"bootseed/internal/datasource/secret"
	"bootseed/internal/datasource/userdata"
)

// vault is one store, with the request's key and tags. Errors are *callError.
type vault interface {
	concurrency() int
	// create fails if the name is taken.
	create(ctx context.Context, name string, value secret.Bytes) error
	replace(ctx context.Context, name string, value secret.Bytes, kmsKey string) error
	tag(ctx context.Context, name string) error
	// remove succeeds if there is nothing to remove.
	remove(ctx context.Context, name string) error
	holds(ctx context.Context, name string, value secret.Bytes) (bool, error)
	// keyOf is empty, or an alias under alias/aws/, for the default key.
	keyOf(ctx context.Context, name string) (string, error)
	// sampleARN is the ARN of a secret that was written, or else empty.
	sampleARN(ctx context.Context, name string) string
}

func (c *Client) vault(r Request) vault {
	if r.Store == userdata.SSM {
		v := &parameters{api: ssm.NewFromConfig(c.config), kmsKey: r.KMSKey}
		for key, value := range r.Tags {
			v.tags = append(v.tags, ssmtypes.Tag{Key: &key, Value: &value})
		}
		return v
	}
	v := &secrets{api: secretsmanager.NewFromConfig(c.config), kmsKey: r.KMSKey}
	for key, value := range r.Tags {
		v.tags = append(v.tags, secretstypes.Tag{Key: &key, Value: &value})
	}
	return v
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func ignoreMissing(err error) error {
	if failure, ok := errors.AsType[*callError](err); ok && failure.missing() {
		return nil
	}
	return err
}

// secrets is Secrets Manager.
type secrets struct {
	api    *secretsmanager.Client
	kmsKey string
	tags   []secretstypes.Tag
	arn    atomic.Pointer[string]
}

func (s *secrets) concurrency() int { return 4 }

func (s *secrets) create(ctx context.Context, name string, value secret.Bytes) error {
	in := &secretsmanager.CreateSecretInput{
		Name: &name, SecretBinary: value.Reveal(), KmsKeyId: optional(s.kmsKey), Tags: s.tags, ClientRequestToken: requestToken(),
	}
	return send(ctx, "secretsmanager:CreateSecret", name, func(ctx context.Context) error {
		out, err := s.api.CreateSecret(ctx, in)
		if err == nil {
			s.arn.Store(out.ARN)
		}
		return err
	})
}

// requestToken makes a repeated request harmless.
func requestToken() *string { return aws.String(rand.Text() + rand.Text()) }

func (s *secrets) replace(ctx context.Context, name string, value secret.Bytes, _ string) error {
	in := &secretsmanager.UpdateSecretInput{SecretId: &name, SecretBinary: value.Reveal(), KmsKeyId: optional(s.kmsKey), ClientRequestToken: requestToken()}
	return send(ctx, "secretsmanager:UpdateSecret", name, func(ctx context.Context) error {
		out, err := s.api.UpdateSecret(ctx, in)
		if err == nil {
			s.arn.Store(out.ARN)
		}
		return err
	})
}

func (s *secrets) tag(ctx context.Context, name string) error {
	return send(ctx, "secretsmanager:TagResource", name, func(ctx context.Context) error {
		_, err := s.api.TagResource(ctx, &secretsmanager.TagResourceInput{SecretId: &name, Tags: s.tags})
		return err
	})
}

func (s *secrets) remove(ctx context.Context, name string) error {
	return ignoreMissing(send(ctx, "secretsmanager:DeleteSecret", name, func(ctx context.Context) error {
		_, err := s.api.DeleteSecret(ctx, &secretsmanager.DeleteSecretInput{SecretId: &name, ForceDeleteWithoutRecovery: aws.Bool(true)})
		return err
	}))
}

func (s *secrets) holds(ctx context.Context, name string, value secret.Bytes) (same bool, err error) {
	err = send(ctx, "secretsmanager:GetSecretValue", name, func(ctx context.Context) error {
		out, err := s.api.GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &name})
		same = err == nil && bytes.Equal(out.SecretBinary, value.Reveal())
		return err
	})
	return same, ignoreMissing(err)
}

func (s *secrets) keyOf(ctx context.Context, name string) (key string, err error) {
	err = send(ctx, "secretsmanager:DescribeSecret", name, func(ctx context.Context) error {
		out, err := s.api.DescribeSecret(ctx, &secretsmanager.DescribeSecretInput{SecretId: &name})
		if err == nil {
			key = aws.ToString(out.KmsKeyId)
		}
		return err
	})
	return key, err
}

func (s *secrets) sampleARN(context.Context, string) string { return aws.ToString(s.arn.Load()) }

// parameters is SSM Parameter Store.
type parameters struct {
	api    *ssm.Client
	kmsKey string
	tags   []ssmtypes.Tag
}

// An account may write only a few parameters a second.
func (p *parameters) concurrency() int { return 1 }

func (p *parameters) create(ctx context.Context, name string, value secret.Bytes) error {
	return p.put(ctx, value, &ssm.PutParameterInput{Name: &name, KeyId: optional(p.kmsKey), Tags: p.tags})
}

func (p *parameters) replace(ctx context.Context, name string, value secret.Bytes, kmsKey string) error {
	return p.put(ctx, value, &ssm.PutParameterInput{Name: &name, KeyId: optional(kmsKey), Overwrite: aws.Bool(true)})
}

func (p *parameters) put(ctx context.Context, value secret.Bytes, in *ssm.PutParameterInput) error {
	in.Type, in.Value = ssmtypes.ParameterTypeSecureString, aws.String(string(value.Reveal()))
	return send(ctx, "ssm:PutParameter", *in.Name, func(ctx context.Context) error {
		_, err := p.api.PutParameter(ctx, in)
		return err
	})
}

func (p *parameters) tag(ctx context.Context, name string) error {
	return send(ctx, "ssm:AddTagsToResource", name, func(ctx context.Context) error {
		_, err := p.api.AddTagsToResource(ctx, &ssm.AddTagsToResourceInput{ResourceType: ssmtypes.ResourceTypeForTaggingParameter, ResourceId: &name, Tags: p.tags})
		return err
	})
}

func (p *parameters) remove(ctx context.Context, name string) error {
	return ignoreMissing(send(ctx, "ssm:DeleteParameter", name, func(ctx context.Context) error {
		_, err := p.api.DeleteParameter(ctx, &ssm.DeleteParameterInput{Name: &name})
		return err
	}))
}

func (p *parameters) get(ctx context.Context, name string, decrypt bool) (found ssmtypes.Parameter, err error) {
	err = send(ctx, "ssm:GetParameter", name, func(ctx context.Context) error {
		out, err := p.api.GetParameter(ctx, &ssm.GetParameterInput{Name: &name, WithDecryption: &decrypt})
		if err == nil && out.Parameter != nil {
			found = *out.Parameter
		}
		return err
	})
	return found, err
}

func (p *parameters) holds(ctx context.Context, name string, value secret.Bytes) (bool, error) {
	found, err := p.get(ctx, name, true)
	return aws.ToString(found.Value) == string(value.Reveal()), ignoreMissing(err)
}

func (p *parameters) keyOf(ctx context.Context, name string) (key string, err error) {
	// A filtered listing may start with empty pages.
	in := &ssm.DescribeParametersInput{ParameterFilters: []ssmtypes.ParameterStringFilter{{Key: aws.String("Name"), Option: aws.String("Equals"), Values: []string{name}}}}
	for more := true; more && err == nil; {
		err = send(ctx, "ssm:DescribeParameters", name, func(ctx context.Context) error {
			out, err := p.api.DescribeParameters(ctx, in)
			if err != nil {
				return err
			}
			in.NextToken, more = out.NextToken, out.NextToken != nil && len(out.Parameters) == 0
			if len(out.Parameters) > 0 {
				key = aws.ToString(out.Parameters[0].KeyId)
			}
			return nil
		})
	}
	return key, err
}

func (p *parameters) sampleARN(ctx context.Context, name string) string {
	found, _ := p.get(ctx, name, false) // the policy does without
	return aws.ToString(found.ARN)
}

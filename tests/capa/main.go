// Command capa prints the EC2 user-data that CAPA's own code writes for a
// machine. It is a module of its own, to keep Kubernetes out of bootseed's.
package main

import (
	"flag"
	"log"
	"os"

	"sigs.k8s.io/cluster-api-provider-aws/v2/pkg/cloud/services/secretsmanager"
	"sigs.k8s.io/cluster-api-provider-aws/v2/pkg/cloud/services/ssm"
)

func main() {
	store := flag.String("store", "secretsmanager", "secretsmanager or ssm")
	prefix := flag.String("prefix", "", "the chunks' common name")
	region := flag.String("region", "", "the store's region")
	chunks := flag.Int("chunks", 1, "how many chunks there are")
	flag.Parse()

	render := map[string]func(prefix string, chunks int32, region string) ([]byte, error){
		"secretsmanager": new(secretsmanager.Service).UserData,
		"ssm":            new(ssm.Service).UserData,
	}[*store]
	if render == nil {
		log.Fatalf("unknown store %q; use secretsmanager or ssm", *store)
	}
	stub, err := render(*prefix, int32(*chunks), *region)
	if err == nil {
		_, err = os.Stdout.Write(stub)
	}
	if err != nil {
		log.Fatal(err)
	}
}

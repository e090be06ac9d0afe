// Reads one document from standard input into its makers' own Go type, and fails on a field that
// the type lacks or requires. The argument is its kind.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/grafana/grafana-foundation-sdk/go/cog/plugins"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	monitoring "github.com/prometheus-operator/prometheus-operator/pkg/apis/monitoring/v1"
	"sigs.k8s.io/yaml"
)

func check(kind string) error {
	document, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	switch kind {
	case "Dashboard":
		// Without them, queries and panel options go unchecked.
		plugins.RegisterDefaultPlugins()
		// The strict reader tells of success with an empty list of errors, and leaves panels out.
		if err := new(dashboard.Dashboard).UnmarshalJSONStrict(document); err != nil && err.Error() != "" {
			return err
		}
		var read dashboard.Dashboard
		if err := json.Unmarshal(document, &read); err != nil {
			return err
		}
		return read.Validate()
	case "PodMonitor":
		return yaml.UnmarshalStrict(document, &monitoring.PodMonitor{})
	case "PrometheusRule":
		return yaml.UnmarshalStrict(document, &monitoring.PrometheusRule{})
	}
	return fmt.Errorf("unknown kind %q", kind)
}

func main() {
	if err := check(os.Args[len(os.Args)-1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

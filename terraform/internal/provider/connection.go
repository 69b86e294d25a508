package provider

import (
	"context"
	"strings"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"terraform.local/bootdrop/bootdrop/internal/api"
)

// connection is what all resources share during one run of Terraform.
type connection struct {
	client *api.Client
	names  sync.Map
}

// name is what this run has done with one name on the service.
//
// Two resources can have the same name during an apply: by mistake, with create_before_destroy, or when a resource is
// renamed without a moved block. Neither may remove what the other has just created.
type name struct {
	sync.Mutex
	// created is true once a resource of this run owns the name.
	created bool
}

// lock returns the entry for a name, such as "pool prod/workers". The caller must unlock it.
func (c *connection) lock(key string) *name {
	found, _ := c.names.LoadOrStore(key, &name{})
	entry := found.(*name)
	entry.Lock()
	return entry
}

// connected is embedded in each resource.
type connected struct{ *connection }

func (c *connected) Configure(_ context.Context, req resource.ConfigureRequest, _ *resource.ConfigureResponse) {
	c.connection, _ = req.ProviderData.(*connection)
}

// failed reports err, if there is one. action is what could not be done, such as "create pool prod/workers".
func failed(diagnostics *diag.Diagnostics, action string, err error) bool {
	if err != nil {
		detail := err.Error()
		diagnostics.AddError("Cannot "+action, strings.ToUpper(detail[:1])+detail[1:])
	}
	return err != nil
}

// passOn shows the service's warnings about subject.
func passOn(diagnostics *diag.Diagnostics, subject string, warnings []string) {
	if len(warnings) > 0 {
		diagnostics.AddWarning("bootdrop has a warning about "+subject, strings.Join(warnings, "\n\n"))
	}
}

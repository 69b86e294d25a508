package provider

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/bootdrop/bootdrop/internal/api"
)

// seenKey holds, in the private state, the settings as the service last returned them. The service tidies some values, such
// as a CA bundle. Comparing with this, and not with the configuration, keeps that from looking like a change.
const seenKey = "seen"

// nameKey holds the name in the private state. Terraform passes that on when it plans a replacement, but not the state.
const nameKey = "name"

type clusterResource struct{ connected }

var (
	_ resource.ResourceWithConfigure   = (*clusterResource)(nil)
	_ resource.ResourceWithModifyPlan  = (*clusterResource)(nil)
	_ resource.ResourceWithImportState = (*clusterResource)(nil)
)

type (
	attributeReader interface {
		GetAttribute(context.Context, path.Path, any) diag.Diagnostics
	}
	privateState interface {
		SetKey(context.Context, string, []byte) diag.Diagnostics
	}
)

func stringAt(ctx context.Context, source attributeReader, attribute string, diagnostics *diag.Diagnostics) string {
	var value types.String
	diagnostics.Append(source.GetAttribute(ctx, path.Root(attribute), &value)...)
	return value.ValueString()
}

// encode returns the same bytes for the same settings. It cannot fail, because they hold only JSON's types.
func encode(settings any) []byte {
	encoded, _ := json.Marshal(settings)
	return encoded
}

var (
	pemBlock    = regexp.MustCompile(`-----BEGIN [^-]+-----[^-]+-----END [^-]+-----`)
	defaultPort = regexp.MustCompile(`^(http://.+):80$|^(https://.+):443$`)
	origin      = regexp.MustCompile(`(?i)^https?://[^/]+/*$`)
)

// tidied returns settings in which CA bundles and origins have one form, because the service rewrites both.
func tidied(value any) any {
	switch value := value.(type) {
	case map[string]any:
		result := map[string]any{}
		for key, child := range value {
			result[key] = tidied(child)
		}
		return result
	case string:
		if blocks := pemBlock.FindAllString(value, -1); blocks != nil {
			return strings.ReplaceAll(strings.Join(blocks, ""), "\r", "")
		}
		if origin.MatchString(value) {
			return defaultPort.ReplaceAllString(strings.ToLower(strings.TrimRight(value, "/")), "$1$2")
		}
	}
	return value
}

func isAlike(one, other api.Settings) bool {
	return bytes.Equal(encode(tidied(one)), encode(tidied(other)))
}

// saveStatus sets the computed attributes.
func saveStatus(ctx context.Context, name string, cluster api.Cluster, state *tfsdk.State, private privateState, diagnostics *diag.Diagnostics) {
	location := map[string]string{}
	for key, value := range cluster.Location {
		if value, isText := value.(string); isText {
			location[key] = value
		}
	}
	for attribute, value := range map[string]any{"id": name, "state": cluster.State, "location": location} {
		diagnostics.Append(state.SetAttribute(ctx, path.Root(attribute), value)...)
	}
	diagnostics.Append(private.SetKey(ctx, nameKey, encode(name))...)
	diagnostics.Append(private.SetKey(ctx, seenKey, encode(onlySettings(cluster.Fields)))...)
}

func (*clusterResource) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = "bootdrop_cluster"
}

// ModifyPlan registers a cluster again if its removal has begun.
//
// It refuses a replacement that keeps the name. With create_before_destroy, the old and the new resource would be the same
// cluster, and a later apply could remove that cluster when it destroys the old resource.
func (*clusterResource) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	if req.State.Raw.IsNull() && !req.Plan.Raw.IsNull() {
		name := stringAt(ctx, req.Plan, "name", &resp.Diagnostics)
		if earlier, _ := req.Private.GetKey(ctx, nameKey); bytes.Equal(earlier, encode(name)) {
			resp.Diagnostics.AddError("Cannot replace cluster "+name, "Every setting can change in place. To start afresh, destroy the cluster and then apply again.")
		}
	}
	if req.State.Raw.IsNull() || req.Plan.Raw.IsNull() || stringAt(ctx, req.State, "state", &resp.Diagnostics) != "removing" {
		return
	}
	resp.Diagnostics.Append(resp.Plan.SetAttribute(ctx, path.Root("state"), types.StringUnknown())...)
	resp.Diagnostics.Append(resp.Plan.SetAttribute(ctx, path.Root("location"), types.MapUnknown(types.StringType))...)
}

// Create takes over a cluster that has the same settings, as an apply that was cut off leaves it. It refuses any other cluster.
func (r *clusterResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	name := stringAt(ctx, req.Plan, "name", &resp.Diagnostics)
	entry := r.lock("cluster " + name)
	defer entry.Unlock()
	if !failed(&resp.Diagnostics, "create cluster "+name, r.checkFree(ctx, name, req.Plan, &resp.Diagnostics)) {
		r.put(ctx, name, req.Plan, &resp.State, resp.Private, &resp.Diagnostics)
		entry.created = !resp.Diagnostics.HasError()
	}
}

func (r *clusterResource) checkFree(ctx context.Context, name string, plan tfsdk.Plan, diagnostics *diag.Diagnostics) error {
	current, err := r.client.Cluster(ctx, name)
	if api.Code(err) == "cluster_not_found" || current.State == "removing" {
		return nil
	}
	if err != nil {
		return err
	}
	wanted, err := toSettings(plan.Raw)
	if err == nil && !isAlike(wanted, onlySettings(current.Fields)) {
		return errors.New("it already exists with other settings: import it, or choose another name")
	}
	diagnostics.AddWarning("Cluster "+name+" already exists", "It has the same settings, so this resource takes it over. Destroying the resource will remove the cluster.")
	return err
}

func (r *clusterResource) put(ctx context.Context, name string, plan tfsdk.Plan, state *tfsdk.State, private privateState, diagnostics *diag.Diagnostics) {
	settings, err := toSettings(plan.Raw)
	if failed(diagnostics, "register cluster "+name, err) {
		return
	}
	cluster, err := r.client.PutCluster(ctx, name, settings)
	if failed(diagnostics, "register cluster "+name, err) {
		return
	}
	passOn(diagnostics, "cluster "+name, cluster.Warnings)
	state.Raw = plan.Raw
	saveStatus(ctx, name, cluster, state, private, diagnostics)
}

func (r *clusterResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	name := stringAt(ctx, req.State, "name", &resp.Diagnostics)
	seen, diagnostics := req.Private.GetKey(ctx, seenKey)
	if resp.Diagnostics.Append(diagnostics...); resp.Diagnostics.HasError() {
		return
	}
	cluster, err := r.client.Cluster(ctx, name)
	if api.Code(err) == "cluster_not_found" {
		resp.State.RemoveResource(ctx)
		resp.Diagnostics.Append(resp.Private.SetKey(ctx, nameKey, nil)...)
		return
	}
	if settings := onlySettings(cluster.Fields); err == nil && !bytes.Equal(seen, encode(settings)) {
		var force types.Bool
		resp.Diagnostics.Append(req.State.GetAttribute(ctx, path.Root("force_destroy"), &force)...)
		settings["name"], settings["forceDestroy"] = name, force.ValueBoolPointer()
		resp.State.Raw, err = fromJSON(req.State.Raw.Type(), settings)
	}
	if failed(&resp.Diagnostics, "read cluster "+name, err) {
		resp.State = req.State
		return
	}
	saveStatus(ctx, name, cluster, &resp.State, resp.Private, &resp.Diagnostics)
}

func (r *clusterResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	r.put(ctx, stringAt(ctx, req.Plan, "name", &resp.Diagnostics), req.Plan, &resp.State, resp.Private, &resp.Diagnostics)
}

func (r *clusterResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	name := stringAt(ctx, req.State, "name", &resp.Diagnostics)
	entry := r.lock("cluster " + name)
	defer entry.Unlock()
	var force types.Bool
	if resp.Diagnostics.Append(req.State.GetAttribute(ctx, path.Root("force_destroy"), &force)...); entry.created {
		return
	}
	if force.ValueBool() || !failed(&resp.Diagnostics, "remove cluster "+name, r.checkEmpty(ctx, name)) {
		failed(&resp.Diagnostics, "remove cluster "+name, r.client.RemoveCluster(ctx, name))
	}
}

// checkEmpty fails if removing the cluster would break pointers that the plan did not show.
func (r *clusterResource) checkEmpty(ctx context.Context, name string) error {
	waiting, err := r.client.Waiting(ctx, name)
	if len(waiting) > 0 {
		return fmt.Errorf("it still has machines or pools, such as %s: delete them, or apply force_destroy = true first", strings.Join(waiting, ", "))
	}
	if api.Code(err) == "cluster_not_found" {
		return nil
	}
	return err
}

func (*clusterResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	if !nameForm.MatchString(req.ID) {
		resp.Diagnostics.AddError("Cannot import a cluster", "The id must be the cluster's name.")
		return
	}
	resource.ImportStatePassthroughID(ctx, path.Root("name"), req, resp)
}

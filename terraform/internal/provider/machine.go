package provider

import (
	"context"
	"maps"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/bootdrop/bootdrop/internal/api"
)

// importedKey is set in the private state from an import until the next update.
const importedKey = "imported"

type machineResource struct{ connected }

var (
	_ resource.ResourceWithConfigure   = (*machineResource)(nil)
	_ resource.ResourceWithModifyPlan  = (*machineResource)(nil)
	_ resource.ResourceWithImportState = (*machineResource)(nil)
)

type machineModel struct {
	deliveryModel
	Triggers   types.Map    `tfsdk:"triggers"`
	Erase      types.String `tfsdk:"erase"`
	TTLSeconds types.Int64  `tfsdk:"ttl_seconds"`
	State      types.String `tfsdk:"state"`
	Storage    types.String `tfsdk:"storage"`
	ExpiresAt  types.String `tfsdk:"expires_at"`
}

func (m *machineModel) takeStatus(delivery api.Delivery) {
	m.State, m.Storage = types.StringValue(delivery.State), types.StringValue(delivery.Storage)
	m.ExpiresAt = types.StringValue(delivery.ExpiresAt)
}

func (*machineResource) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = "bootdrop_machine"
}

func (*machineResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	attributes := deliveryAttributes("That replaces the machine.")
	maps.Copy(attributes, map[string]schema.Attribute{
		"triggers": schema.MapAttribute{
			Optional:    true,
			ElementType: types.StringType,
			Description: "Any values. A change replaces the machine. Put here whatever replaces the instance, such as its image.",
		},
		"erase": schema.StringAttribute{
			Optional:      true,
			Computed:      true,
			PlanModifiers: keep,
			Description:   "`on-fetch` or `on-report`. Default: the cluster's `node.erase`, or `on-report`.",
		},
		"ttl_seconds": schema.Int64Attribute{
			Optional:    true,
			Description: "How long the payload waits for its node. Default: 3600. A new value renews a machine that is still waiting.",
		},
		"state": schema.StringAttribute{
			Computed:      true,
			PlanModifiers: keep,
			Description:   "At the last refresh: `waiting`, `joined`, `bootstrapped`, `failed`, `expired` or `cancelled`. Null if the service has no record.",
		},
		"storage": schema.StringAttribute{
			Computed:      true,
			PlanModifiers: keep,
			Description:   "At the last refresh: `stored`, `erasing`, `erased` or `retained`. Null if the service has no record.",
		},
		"expires_at": schema.StringAttribute{Computed: true, Description: "When the payload is erased if no node has reported."},
	})
	resp.Schema = schema.Schema{
		Attributes: attributes,
		Description: "The payload of one machine. Its pointer works for one node. A new value for any argument but `ttl_seconds` and the payload replaces it. Removing `format`, `backend` or `erase` changes nothing.\n\n" +
			"After its delivery has ended, the resource keeps its pointer and plans no change. Destroying it waits until the payload is erased.\n\n" +
			"A machine that is still waiting can be imported as `CLUSTER/NAME`. It then has no `kernel_arguments`. " +
			"The next apply records its `payload_wo_version`, `triggers` and `success_file`, and does not send the payload.",
	}
}

func (*machineResource) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	if req.State.Raw.IsNull() || req.Plan.Raw.IsNull() {
		return
	}
	var plan, state machineModel
	imported, diagnostics := req.Private.GetKey(ctx, importedKey)
	resp.Diagnostics.Append(diagnostics...)
	resp.Diagnostics.Append(req.Plan.Get(ctx, &plan)...)
	if resp.Diagnostics.Append(req.State.Get(ctx, &state)...); resp.Diagnostics.HasError() {
		return
	}
	if imported != nil {
		// This makes sure of an update, which clears the mark. Otherwise the mark would hide a later change.
		resp.Diagnostics.Append(resp.Plan.SetAttribute(ctx, path.Root("expires_at"), types.StringUnknown())...)
	}
	// An import cannot know these values, so learning them is not a change.
	differs := func(planned, held attr.Value) bool { return !planned.Equal(held) && imported == nil }
	resp.RequiresReplace = append(plan.renamed(state.deliveryModel), changed(map[string]bool{
		"payload_wo_version": differs(plan.PayloadVersion, state.PayloadVersion),
		"triggers":           differs(plan.Triggers, state.Triggers),
		"success_file":       differs(plan.SuccessFile, state.SuccessFile),
		"role":               !plan.Role.Equal(state.Role),
		"format":             !plan.format().Equal(state.format()),
		"backend":            !plan.Backend.Equal(state.Backend),
		"erase":              !plan.Erase.Equal(state.Erase),
	})...)
}

func (r *machineResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var plan, config machineModel
	resp.Diagnostics.Append(req.Plan.Get(ctx, &plan)...)
	if resp.Diagnostics.Append(req.Config.Get(ctx, &config)...); resp.Diagnostics.HasError() {
		return
	}
	submission := config.submission()
	submission.Erase, submission.TTLSeconds = config.Erase.ValueStringPointer(), config.TTLSeconds.ValueInt64Pointer()
	if delivery, ok := r.create(ctx, api.Machine, &plan.deliveryModel, submission, &resp.Diagnostics); ok {
		plan.Erase = types.StringValue(delivery.Erase)
		plan.takeStatus(delivery)
		resp.Diagnostics.Append(resp.State.Set(ctx, plan)...)
	}
}

// Read never removes the resource. A new machine would have a new pointer, and that would replace a healthy node.
func (r *machineResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var state machineModel
	resp.Diagnostics.Append(req.State.Get(ctx, &state)...)
	subject := state.slot(api.Machine).String()
	if resp.Diagnostics.HasError() {
		return
	}
	delivery, err := r.client.Delivery(ctx, state.ID.ValueString())
	switch {
	case api.Code(err) == "delivery_not_found":
		state.State, state.Storage = types.StringNull(), types.StringNull()
	case failed(&resp.Diagnostics, "read "+subject, err):
		return
	default:
		state.takeStatus(delivery)
	}
	if delivery.Storage == "retained" {
		resp.Diagnostics.AddWarning("The payload of "+subject+" is still stored", "The service cannot erase it: "+delivery.Reason)
	}
	resp.Diagnostics.Append(resp.State.Set(ctx, state)...)
}

func (r *machineResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	var plan, state machineModel
	resp.Diagnostics.Append(req.Plan.Get(ctx, &plan)...)
	if resp.Diagnostics.Append(req.State.Get(ctx, &state)...); resp.Diagnostics.HasError() {
		return
	}
	plan.ExpiresAt = state.ExpiresAt
	if slot := state.slot(api.Machine); !plan.TTLSeconds.IsNull() && !plan.TTLSeconds.Equal(state.TTLSeconds) && state.State.ValueString() == "waiting" {
		delivery, err := r.client.Renew(ctx, slot, state.ID.ValueString(), plan.TTLSeconds.ValueInt64())
		if err == nil {
			plan.ExpiresAt = types.StringValue(delivery.ExpiresAt)
			passOn(&resp.Diagnostics, slot.String(), delivery.Warnings)
		} else if api.Code(err) != "delivery_ended" && failed(&resp.Diagnostics, "renew "+slot.String(), err) {
			return
		}
	}
	resp.Diagnostics.Append(resp.Private.SetKey(ctx, importedKey, nil)...)
	resp.Diagnostics.Append(resp.State.Set(ctx, plan)...)
}

func (r *machineResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var state machineModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &state)...); !resp.Diagnostics.HasError() {
		slot := state.slot(api.Machine)
		failed(&resp.Diagnostics, "erase "+slot.String(), r.client.Erase(ctx, slot, state.ID.ValueString()))
	}
}

func (r *machineResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	found, delivery := r.find(ctx, api.Machine, req.ID, resp)
	if resp.Diagnostics.HasError() {
		return
	}
	state := machineModel{deliveryModel: found, Triggers: types.MapNull(types.StringType), Erase: types.StringValue(delivery.Erase)}
	resp.Diagnostics.Append(resp.Private.SetKey(ctx, importedKey, []byte("true"))...)
	resp.Diagnostics.Append(resp.State.Set(ctx, state)...)
}

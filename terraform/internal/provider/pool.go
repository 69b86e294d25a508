package provider

import (
	"context"
	"errors"

	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/bootdrop/bootdrop/internal/api"
)

type poolResource struct{ connected }

var (
	_ resource.ResourceWithConfigure   = (*poolResource)(nil)
	_ resource.ResourceWithModifyPlan  = (*poolResource)(nil)
	_ resource.ResourceWithImportState = (*poolResource)(nil)
)

type poolModel struct {
	deliveryModel
	Revision     types.String `tfsdk:"revision"`
	GraceSeconds types.Int64  `tfsdk:"grace_seconds"`
}

func (m poolModel) submission() api.Submission {
	submission := m.deliveryModel.submission()
	submission.Revision, submission.GraceSeconds = m.Revision.ValueStringPointer(), m.GraceSeconds.ValueInt64Pointer()
	return submission
}

func (*poolResource) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = "bootdrop_pool"
}

func (*poolResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	attributes := deliveryAttributes("That refreshes the pool, which keeps its pointer.")
	attributes["revision"] = schema.StringAttribute{
		Optional:    true,
		Description: "Any label. A new label gives a new pointer. You need one to change `role`, `format` or `backend`.",
	}
	attributes["grace_seconds"] = schema.Int64Attribute{
		Optional:    true,
		Description: "How long the previous revision's pointer keeps working. Default: 3600.",
	}
	resp.Schema = schema.Schema{
		Attributes: attributes,
		Description: "One pointer for many nodes, such as those of an autoscaling group. The payload stays stored until the pool is destroyed.\n\n" +
			"A pool that was deleted outside Terraform is created again. Destroying it waits until every revision is erased.\n\n" +
			"A pool can be imported as `CLUSTER/NAME`. It then has no `kernel_arguments` until its next revision. " +
			"If it has a `payload_wo_version`, the next apply refreshes it with your payload.",
	}
}

func (*poolResource) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	if req.State.Raw.IsNull() || req.Plan.Raw.IsNull() {
		return
	}
	var plan, state, config poolModel
	resp.Diagnostics.Append(req.Plan.Get(ctx, &plan)...)
	resp.Diagnostics.Append(req.Config.Get(ctx, &config)...)
	if resp.Diagnostics.Append(req.State.Get(ctx, &state)...); resp.Diagnostics.HasError() {
		return
	}
	if resp.RequiresReplace = plan.renamed(state.deliveryModel); len(resp.RequiresReplace) > 0 {
		return
	}
	isSameRevision := !plan.Revision.IsUnknown() && plan.Revision.ValueString() == state.Revision.ValueString()
	if isSameRevision && !state.UserData.IsNull() {
		differs := func(planned, held types.String) bool { return !planned.IsUnknown() && !planned.Equal(held) }
		for _, attribute := range changed(map[string]bool{
			"role":    differs(plan.Role, state.Role),
			"format":  differs(plan.format(), state.format()),
			"backend": differs(plan.Backend, state.Backend),
		}) {
			resp.Diagnostics.AddAttributeError(attribute, "This change needs a new revision",
				"A pool's pointer depends on its "+attribute.String()+". Set revision to a new label, which gives a new pointer.")
		}
		return
	}
	unknown := types.StringUnknown()
	plan.ID, plan.Access, plan.UserData, plan.UserDataBase64, plan.KernelArguments = unknown, unknown, unknown, unknown, unknown
	if config.Format.IsNull() {
		plan.Format = unknown
	}
	if config.Backend.IsNull() {
		plan.Backend = unknown
	}
	resp.Diagnostics.Append(resp.Plan.Set(ctx, plan)...)
}

func (r *poolResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var plan, config poolModel
	resp.Diagnostics.Append(req.Plan.Get(ctx, &plan)...)
	if resp.Diagnostics.Append(req.Config.Get(ctx, &config)...); resp.Diagnostics.HasError() {
		return
	}
	submission := config.submission()
	submission.CreateOnly = true
	if _, ok := r.create(ctx, api.Pool, &plan.deliveryModel, submission, &resp.Diagnostics); ok {
		resp.Diagnostics.Append(resp.State.Set(ctx, plan)...)
	}
}

func (r *poolResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var state poolModel
	resp.Diagnostics.Append(req.State.Get(ctx, &state)...)
	slot := state.slot(api.Pool)
	if resp.Diagnostics.HasError() {
		return
	}
	current, err := r.client.Latest(ctx, slot)
	code := api.Code(err)
	switch {
	case code == "pool_not_found" || code == "cluster_not_found" || current.Storage == "erased":
		resp.State.RemoveResource(ctx)
		return
	case failed(&resp.Diagnostics, "read "+slot.String(), err):
		return
	case current.IsWaiting() && current.ID == state.ID.ValueString():
		return
	}
	if current.ID != state.ID.ValueString() {
		own, err := r.client.Delivery(ctx, state.ID.ValueString())
		if api.Code(err) == "delivery_not_found" || own.State == "cancelled" {
			// This pool was deleted. The one that has its name now belongs to someone else.
			resp.State.RemoveResource(ctx)
			return
		}
		if failed(&resp.Diagnostics, "read "+slot.String(), err) {
			return
		}
	}
	// Someone else has made another revision, or has deleted the pool and its erasure is not done. The pointer in the state
	// is out of date, so it is dropped. ModifyPlan then plans a new submission.
	state.take(current)
	resp.Diagnostics.Append(resp.State.Set(ctx, state)...)
}

func (r *poolResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	var plan, state, config poolModel
	resp.Diagnostics.Append(req.Plan.Get(ctx, &plan)...)
	resp.Diagnostics.Append(req.Config.Get(ctx, &config)...)
	if resp.Diagnostics.Append(req.State.Get(ctx, &state)...); resp.Diagnostics.HasError() {
		return
	}
	slot, keepsPointer := plan.slot(api.Pool), !plan.UserData.IsUnknown()
	if keepsPointer && plan.PayloadVersion.Equal(state.PayloadVersion) && plan.SuccessFile.Equal(state.SuccessFile) {
		resp.Diagnostics.Append(resp.State.Set(ctx, plan)...)
		return
	}
	if failed(&resp.Diagnostics, "update "+slot.String(), r.checkCurrent(ctx, state, keepsPointer)) {
		return
	}
	delivery, _, err := r.client.Submit(ctx, slot, config.submission())
	if failed(&resp.Diagnostics, "update "+slot.String(), err) {
		return
	}
	// A refresh leaves the state as it was planned. If the pool changed a moment ago, the next plan sees its new id.
	if !keepsPointer {
		plan.take(delivery)
	}
	warnAbout(&resp.Diagnostics, slot, delivery)
	resp.Diagnostics.Append(resp.State.Set(ctx, plan)...)
}

// checkCurrent fails if the pool's current revision is not the one in the state, because it may then be someone else's pool.
// If the plan has promised to keep the pointer, it also fails if the pool has been deleted.
func (r *poolResource) checkCurrent(ctx context.Context, state poolModel, keepsPointer bool) error {
	current, err := r.client.Latest(ctx, state.slot(api.Pool))
	if err == nil && (current.ID != state.ID.ValueString() || keepsPointer && !current.IsWaiting()) {
		return errors.New("the pool was deleted or got another revision after the plan was made: plan again")
	}
	return err
}

func (r *poolResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var state poolModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &state)...); resp.Diagnostics.HasError() {
		return
	}
	slot := state.slot(api.Pool)
	failed(&resp.Diagnostics, "erase "+slot.String(), r.client.Erase(ctx, slot, state.ID.ValueString()))
}

func (r *poolResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	found, delivery := r.find(ctx, api.Pool, req.ID, resp)
	if resp.Diagnostics.HasError() {
		return
	}
	state := poolModel{deliveryModel: found}
	if delivery.Revision != "" {
		state.Revision = types.StringValue(delivery.Revision)
	}
	resp.Diagnostics.Append(resp.State.Set(ctx, state)...)
}

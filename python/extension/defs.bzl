"""Debian's static archives are not position-independent, so an extension cannot hold them."""

_REPOSITORIES = ["system_absl", "system_protobuf", "system_zlib"]

def _as_flags(linker_input):
    names = [
        (library.static_library or library.pic_static_library).basename.removeprefix("lib").removesuffix(".a")
        for library in linker_input.libraries
    ]
    flags = ["-Wl,--push-state,--as-needed,-l%s,--pop-state" % name for name in names]
    return cc_common.create_linker_input(
        owner = linker_input.owner,
        user_link_flags = linker_input.user_link_flags + flags,
    )

def _with_shared_system_libraries_impl(ctx):
    merged = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])
    inputs = [
        _as_flags(each) if each.owner.workspace_name in _REPOSITORIES else each
        for each in merged.linking_context.linker_inputs.to_list()
    ]
    return [CcInfo(
        compilation_context = merged.compilation_context,
        linking_context = cc_common.create_linking_context(
            linker_inputs = depset(inputs, order = "topological"),
        ),
    )]

with_shared_system_libraries = rule(
    doc = "`deps`, but linked against the shared forms of Abseil, protobuf and zlib.",
    implementation = _with_shared_system_libraries_impl,
    attrs = {"deps": attr.label_list(providers = [CcInfo])},
)

"""Hands Bazel's libraries to a linker that runs outside Bazel."""

def _archive_list_impl(ctx):
    archives = []
    for linker_input in ctx.attr.library[CcInfo].linking_context.linker_inputs.to_list():
        for library in linker_input.libraries:
            archive = library.pic_static_library or library.static_library
            if archive:
                archives.append(archive)
    listing = ctx.actions.declare_file(ctx.label.name + ".txt")
    ctx.actions.run_shell(
        inputs = archives,
        outputs = [listing],
        arguments = [listing.path] + [archive.path for archive in archives],
        command = 'realpath "${@:2}" >"$1"',
        execution_requirements = {"local": "1", "no-cache": "1"},  # The paths are this checkout's.
    )
    return [DefaultInfo(files = depset([listing] + archives))]

archive_list = rule(
    doc = "Builds the static libraries that `library` needs, and lists them in `<name>.txt`.",
    implementation = _archive_list_impl,
    attrs = {"library": attr.label(providers = [CcInfo])},
)

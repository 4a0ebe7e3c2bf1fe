"""WGSL, for wgpu and for browsers.

Binding 0 is the table of sizes, and the dispatch's buffers follow it. Every operation gets a line of its own, since
WGSL defines no precedence between some operators. A browser requires `enable subgroups;` before a shader that uses
them, and wgpu rejects that line, so it is not written here.
"""

from palmtop.backends.shaders.lang.shader import BOOL, F32, I32, U32, Language, Shader


def _unpack_halves(half: str) -> str:
    """The template that takes one of the two float16 values from each word of a vector."""
    lanes = ", ".join(f"unpack2x16float({{0}}.{lane}).{half}" for lane in "xyzw")
    return f"{{type}}({lanes})"


TEMPLATES = {
    **{sign: f"{{0}} {sign} {{1}}" for sign in ("+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", "<", "<=", "==")},
    **{name: f"{name}({{0}})" for name in ("abs", "floor", "sqrt", "exp", "log")},
    "neg": "-{0}",
    "not": "!{0}",
    "~": "~{0}",
    "rint": "round({0})",
    "leading_zeros": "countLeadingZeros({0})",
    "min": "min({0}, {1})",
    "max": "max({0}, {1})",
    "float_min": "min({0}, {1})",
    "float_max": "max({0}, {1})",
    "fma": "fma({0}, {1}, {2})",
    "dot": "dot({0}, {1})",
    "dot_bytes": "dot4I8Packed({0}, {1}) + {2}",
    "select": "select({2}, {1}, {0})",
    "convert": "{type}({0})",
    "bitcast": "bitcast<{type}>({0})",
    "splat": "{type}({0})",
    "splat_bool": "{type}({0})",
    "vector": "{type}({0}, {1}, {2}, {3})",
    "low_halves": _unpack_halves("x"),
    "high_halves": _unpack_halves("y"),
    "let": "let {0} = {1};",
    "var": "var {0} = {1};",
    "for": "for (var {0} = {1}; {0} < {2}; {0} += {3})",
    "exchange": "atomicExchange(&{0}, {1})",
    "barrier": "workgroupBarrier();",
    "group": "i32(group.y * groups.x + group.x)",
    "thread": "i32(thread)",
    "subgroup": "i32(subgroup)",
    "subgroups": "i32(subgroups)",
    "subgroup_add": "subgroupAdd({0})",
}


def assemble(name: str, shader: Shader) -> str:
    lines = [f"@group(0) @binding(0) var<uniform> sizes: array<vec4<i32>, {len(shader.uniform) // 4 + 1}>;"]
    for number, buffer in enumerate(shader.bindings, 1):
        access = "read_write" if buffer.written else "read"
        element = f"atomic<{buffer.type}>" if buffer.atomic else buffer.type
        lines.append(f"@group(0) @binding({number}) var<storage, {access}> {buffer.name}: array<{element}>;")
    lines += [f"var<workgroup> {array.name}: array<{array.type}, {array.length}>;" for array in shader.shared]
    builtins = [
        "@builtin(workgroup_id) group: vec3<u32>",
        "@builtin(num_workgroups) groups: vec3<u32>",
        "@builtin(local_invocation_index) thread: u32",
    ]
    if "subgroup" in shader.used:
        builtins += ["@builtin(subgroup_id) subgroup: u32", "@builtin(num_subgroups) subgroups: u32"]
    lines.append(f"@compute @workgroup_size({shader.threads})")
    lines.append(f"fn {name}({', '.join(builtins)}) {{")
    return "\n".join([*lines, *shader.lines, "}\n"])


WGSL = Language(
    name="wgsl",
    scalars={F32: "f32", I32: "i32", U32: "u32", BOOL: "bool"},
    literals={F32: "{}f", I32: "{}i", U32: "{}u"},
    vector="vec4<{}>",
    templates=TEMPLATES,
    assemble=assemble,
)

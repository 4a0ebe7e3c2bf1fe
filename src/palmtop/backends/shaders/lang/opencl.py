"""OpenCL C 1.2, with no extension required.

The first argument is the table of sizes, and the dispatch's buffers follow it. A comparison gives an `int` in each
lane, where true is 1 in a scalar but -1 in a vector. So a boolean is only ever combined with another or used in a
`select`, and never used as a number. All the sources of a plan are built as one program.
"""

from palmtop.backends.shaders.lang import wgsl
from palmtop.backends.shaders.lang.shader import BOOL, F32, I32, U32, Language, Shader

TEMPLATES = wgsl.TEMPLATES | {
    "abs": "fabs({0})",
    "rint": "rint({0})",
    "leading_zeros": "clz({0})",
    "float_min": "fmin({0}, {1})",  # `min` and `max` are undefined for an infinity, which a mask may hold
    "float_max": "fmax({0}, {1})",
    "fma": "mad({0}, {1}, {2})",  # `fma` must round once, which some phones do in software
    "dot_bytes": "DOT_BYTES({0}, {1}, {2})",
    "select": "{0} ? {1} : {2}",
    "convert": "convert_{type}({0})",
    "bitcast": "as_{type}({0})",
    "splat": "({type})({0})",
    "splat_bool": "(-({type})({0}))",
    "vector": "({type})({0}, {1}, {2}, {3})",
    "low_halves": "vload_half8(0, (__private const half *)&{0}).even",
    "high_halves": "vload_half8(0, (__private const half *)&{0}).odd",
    "let": "{type} {0} = {1};",
    "var": "{type} {0} = {1};",
    "for": "for (int {0} = {1}; {0} < {2}; {0} += {3})",
    "exchange": "atomic_xchg(&{0}, {1})",
    "barrier": "barrier(CLK_LOCAL_MEM_FENCE);",
    "group": "get_group_id(1) * get_num_groups(0) + get_group_id(0)",
    "thread": "get_local_id(0)",
}

DOT_BYTES = """\
#ifndef DOT_BYTES
#if defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
#define DOT_BYTES(a, b, sum) (dot_4x8packed_ss_int(a, b) + sum)
#elif defined(cl_arm_integer_dot_product_int8)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define DOT_BYTES(a, b, sum) (arm_dot(as_char4(a), as_char4(b)) + sum)
#else
#define BYTE(word, i) (as_int(word << (24 - 8 * i)) >> 24)
#define TIMES(a, b, i) BYTE(a, i) * BYTE(b, i)
#define DOT_BYTES(a, b, sum) (TIMES(a, b, 0) + TIMES(a, b, 1) + TIMES(a, b, 2) + TIMES(a, b, 3) + sum)
#endif
#endif"""


def assemble(name: str, shader: Shader) -> str:
    arguments = ["__constant int4 *sizes"]
    for buffer in shader.bindings:
        qualifier = "" if buffer.written else "const "
        arguments.append(f"__global {qualifier}{buffer.type} *restrict {buffer.name}")
    lines = [DOT_BYTES] if "dot_bytes" in shader.used else []
    lines.append(f"__kernel __attribute__((reqd_work_group_size({shader.threads}, 1, 1)))")
    lines.append(f"void {name}({', '.join(arguments)}) {{")
    lines += [f"  __local {array.type} {array.name}[{array.length}];" for array in shader.shared]
    return "\n".join([*lines, *shader.lines, "}\n"])


OPENCL = Language(
    name="opencl",
    scalars={F32: "float", I32: "int", U32: "uint", BOOL: "int"},
    literals={F32: "{}f", I32: "{}", U32: "{}u"},
    vector="{}4",
    templates=TEMPLATES,
    assemble=assemble,
)

"""Compiling for an H100 with XLA's CUDA compiler, which needs `jax[cuda13]` but no GPU."""

import functools
import re

import jax
from jax.experimental import topologies
from jaxlib._jax import hlo_module_cost_analysis

# The SXM model with 80 GB, in the fields of XLA's `GpuDeviceInfoProto`.
DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    **{f"registers_per_{unit}_limit": 2**16 for unit in ("core", "block")},
    **{f"thread_dim_limit_{axis}": n for axis, n in zip("xyz", (1024, 1024, 64), strict=True)},
    **{f"block_dim_limit_{axis}": 2 ** (31 if axis == "x" else 16) - 1 for axis in "xyz"},
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
}


@functools.cache
def devices(count=1):
    fields = " ".join(f"{name}: {value}" for name, value in DEVICE.items())
    config = f'platform_name: "CUDA" dnn_version_info {{ major: 9 }} gpu_device_info {{ {fields} }}'
    jax.devices()  # This loads the plug-in.
    found = topologies.get_topology_desc("", "cuda", target_config=config, topology=f"1x1x{count}")
    return found.devices


def programs(function, *args, count=1):
    """The compiled programs that a call of a `jnd.jit` function would run on `count` devices.

    Several devices split each array by rows.
    """

    def typed(x):
        place = jax.sharding.make_single_device_sharding(devices()[0])
        if count > 1:
            mesh = jax.sharding.Mesh(devices(count), "x")
            place = jax.NamedSharding(mesh, jax.P("x") if x.ndim else jax.P())
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place)

    return function.lower(*jax.tree.map(typed, args)).compile().programs


def bytes_accessed(program):
    """By XLA's cost model. With no GPU, only the CPU's client can run that."""
    (module,) = program.runtime_executable().hlo_modules()
    return hlo_module_cost_analysis(jax.devices("cpu")[0].client, module)["bytes accessed"]


def launches(program):
    """The kernels and library calls outside loops."""
    entry = program.as_text().partition("\nENTRY")[2]
    return re.findall(r"(%\S+) = .*? (?:fusion|custom-call|copy|sort)\(", entry)


def host_waits(program):
    """The branches, and the loops of unknown length. For each, the host must read a value."""
    lines = re.findall(r".* (?:while|conditional)\(.*", program.as_text())
    return [line for line in lines if "known_trip_count" not in line]

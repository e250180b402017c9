#include "cuda/image.hpp"

#ifdef PEERLANE_FATBIN

asm(".pushsection .rodata\n"
    ".balign 64\n"
    ".globl peerlane_kernel_image\n"
    ".hidden peerlane_kernel_image\n"
    "peerlane_kernel_image:\n"
    ".incbin \"" PEERLANE_FATBIN
    "\"\n"
    ".popsection\n");

extern "C" __attribute__((visibility("hidden"))) const char peerlane_kernel_image[];

const void* peerlane::cuda::kernel_image() { return peerlane_kernel_image; }

#else

const void* peerlane::cuda::kernel_image() { return nullptr; }

#endif

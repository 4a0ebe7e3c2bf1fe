/* An executable's entry point, which would otherwise come from the SDK's crt objects. */
#include "system.h"

int main(int count, char **arguments);

/* The kernel leaves the count of arguments on the stack, and then their addresses. */
__attribute__((used)) static void start(long *stack, void *at_exit) {
#ifdef __ANDROID__
    static void *no_constructors[6];
    __libc_init(stack, NULL, main, no_constructors);
#else
    __libc_start_main(main, (int)*stack, (char **)(stack + 1), NULL, NULL, at_exit, stack);
#endif
}

#ifdef __aarch64__
__asm__(".text\n.globl _start\n_start: mov x29, #0\nmov x30, #0\nmov x1, x0\nmov x0, sp\nb start");
#else
__asm__(".text\n.globl _start\n_start: xor %ebp, %ebp\nmov %rsp, %rdi\nmov %rdx, %rsi\nand $-16, %rsp\ncall start");
#endif

# A guest that is one boot sector. It follows the script that the test appends to it.
#
# A byte of the script is printed on the serial port, unless it is one of these:
#   0     halt for ever
#   1 N   make QEMU exit with 2N+1, through its isa-debug-exit device
#   2     wait for the ACPI power button
#   3     power off
#   4 N   sleep for N ticks of the BIOS timer, of which a second has 18

        .set SERIAL, 0x3f8
        .set SERIAL_STATUS, SERIAL + 5
        .set DEBUG_EXIT, 0x501
        .set PM_STATUS, 0x600
        .set PM_ENABLE, 0x602
        .set PM_CONTROL, 0x604
        .set POWER_BUTTON, 0x100
        .set SOFT_OFF, 0x2000
        .set BIOS_TICKS, 0x46c

        .code16
        .globl _start
_start: xor %ax, %ax
        mov %ax, %ds
        cld
        sti
        mov $PM_ENABLE, %dx
        mov $POWER_BUTTON, %ax
        out %ax, %dx
        mov $script, %si

        # The BIOS holds back the end of its own last line until its next tick.
        mov BIOS_TICKS, %al
1:      hlt
        cmp BIOS_TICKS, %al
        je 1b

next:   lodsb
        cmp $1, %al
        jb halt
        je exit
        cmp $3, %al
        jb button
        je off
        cmp $4, %al
        je sleep

        mov %al, %bl
        mov $SERIAL_STATUS, %dx
1:      in %dx, %al
        test $0x20, %al
        jz 1b
        mov %bl, %al
        mov $SERIAL, %dx
        out %al, %dx
        jmp next

button: hlt
        mov $PM_STATUS, %dx
        in %dx, %ax
        test $POWER_BUTTON, %ax
        jz button
        jmp next

sleep:  lodsb
        add BIOS_TICKS, %al
1:      hlt
        cmp BIOS_TICKS, %al
        jns 1b
        jmp next

exit:   lodsb
        mov $DEBUG_EXIT, %dx
        out %al, %dx
        jmp halt

off:    mov $PM_CONTROL, %dx
        mov $SOFT_OFF, %ax
        out %ax, %dx
halt:   hlt
        jmp halt

script:

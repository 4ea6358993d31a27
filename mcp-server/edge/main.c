/* paddock-edge: the way in from the network. See protocol.h for how it is started. */
#include <sysexits.h>

int main(void)
{
    return EX_CONFIG;
}
